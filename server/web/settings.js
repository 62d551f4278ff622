// The user's settings, and the dialog that changes them.
import { by_id } from "./dom.js";
import { warn } from "./notices.js";
import * as storage from "./storage.js";

const key = "moraine.settings";

/** The settings that are numbers, by their names in a request. */
export const numbers = {
  temperature: "",
  top_k: "",
  top_p: "",
  min_p: "",
  repeat_penalty: "",
  presence_penalty: "",
  frequency_penalty: "",
  seed: "",
  max_output_tokens: "",
};

/** What every record has. */
const required = { system: "", effort: "", temperature: "", theme: "", api_key: "" };

/** By the names of the form's fields. An empty one leaves the choice to the server or the system. */
const defaults = { ...required, ...numbers };

/** @type {(record: object) => boolean} */
const is_sound = (record) => storage.is_like(record, required) && storage.is_like_or_lacks(record, numbers);

/** Sends `change`. */
export class Settings extends EventTarget {
  values = defaults;

  /** @type {storage.Unreadable | null} */
  #unreadable = null;
  #dialog = by_id("settings", HTMLDialogElement);
  #form = by_id("settings-form", HTMLFormElement);

  constructor() {
    super();
    this.#load();
    window.addEventListener("storage", (event) => [key, null].includes(event.key) && this.#load());
    this.#form.addEventListener("submit", () => this.#save());
    // The browser cannot point at a wrong value that is folded away.
    this.#form.addEventListener("invalid", () => (by_id("sampling", HTMLDetailsElement).open = true), true);
    by_id("settings-cancel").addEventListener("click", () => this.#dialog.close());
    by_id("settings-discard").addEventListener("click", () => {
      storage.remove(key);
      this.#unreadable = null;
      by_id("settings-unreadable").hidden = true;
    });
  }

  /** @param {boolean} for_key The server wants one. */
  open(for_key) {
    for (const [name, value] of Object.entries(this.values)) this.#field(name).value = value;
    by_id("key-field").hidden = !for_key && !this.values.api_key;
    const refusal = this.values.api_key ? "The server has refused this one." : "The server wants one.";
    by_id("key-note").textContent = for_key ? refusal : "";
    by_id("settings-unreadable").hidden = !this.#unreadable;
    by_id("settings-flaw").textContent = this.#unreadable === "newer" ? "from a newer version" : "damaged";
    const sampling = by_id("sampling", HTMLDetailsElement);
    sampling.open = [...sampling.querySelectorAll("input")].some((field) => field.value);
    this.#dialog.showModal();
    if (for_key) this.#field("api_key").focus();
  }

  /** @param {string} name */
  #field(name) {
    return /** @type {HTMLInputElement} */ (this.#form.elements.namedItem(name));
  }

  #load() {
    const stored = storage.read(key);
    const record = stored === null ? defaults : storage.decode(stored, is_sound);
    this.#unreadable = typeof record === "string" ? record : null;
    this.#apply(typeof record === "string" ? {} : { ...defaults, ...record });
  }

  #save() {
    this.#apply(Object.fromEntries(Object.keys(defaults).map((name) => [name, this.#field(name).value.trim()])));
    try {
      if (!this.#unreadable) storage.write(key, this.values);
    } catch (failure) {
      warn(`The settings will last only until this tab is closed. ${/** @type {Error} */ (failure).message}`);
    }
  }

  /** @param {Record<string, string>} values */
  #apply(values) {
    this.values = { ...this.values, ...values };
    document.documentElement.dataset.theme = this.values.theme;
    this.dispatchEvent(new Event("change"));
  }
}
