// The box in which the user types.
import { Attachments } from "./attachments.js";
import { by_id } from "./dom.js";
import { warn } from "./notices.js";

/** @typedef {import("./attachments.js").Attachment} Attachment */

const draft_key = "moraine.draft";
const touch = matchMedia("(pointer: coarse)");

/**
 * Whether the key sends what is in a box.
 * @param {KeyboardEvent} event
 */
export function sends(event) {
  // Safari ends a composition before the Enter that confirms it, and marks that key only by this code.
  const composing = event.isComposing || event.keyCode === 229;
  // A keyboard on a screen has no Shift+Enter.
  return event.key === "Enter" && !composing && !event.shiftKey && (!touch.matches || event.ctrlKey || event.metaKey);
}

/** @type {(typed: string) => string} */
export const as_question = (typed) => typed.replace(/^\s*\n/, "").trimEnd();

export class Composer {
  #input = by_id("message", HTMLTextAreaElement);
  #send = by_id("send", HTMLButtonElement);
  #stop = by_id("stop");
  #attachments = new Attachments(() => this.#changed());
  #draft_is_kept = true;

  /** @param {{send: (text: string, files: Attachment[]) => void, stop: () => void}} actions */
  constructor({ send, stop }) {
    const form = by_id("composer", HTMLFormElement);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const text = this.#input.value;
      if (this.#send.hidden || this.#send.disabled) return;
      this.#set("");
      send(as_question(text), this.#attachments.take());
    });
    this.#input.addEventListener("keydown", (event) => {
      if (!sends(event)) return;
      event.preventDefault();
      form.requestSubmit();
    });
    this.#input.addEventListener("input", () => this.#changed());
    // It takes the place of Send, so the second half of a double click lands on it.
    this.#stop.addEventListener("click", ({ detail }) => detail < 2 && stop());
    window.addEventListener("resize", () => this.#fit());
    try {
      this.#set(sessionStorage.getItem(draft_key) ?? "");
    } catch {
      // The storage is turned off, so there is no draft.
    }
  }

  /** @param {boolean} answering */
  set_answering(answering) {
    const had_focus = document.activeElement === (answering ? this.#send : this.#stop);
    this.#send.hidden = answering;
    this.#stop.hidden = !answering;
    if (had_focus) this.focus();
  }

  /**
   * Before what has been typed since.
   * @type {(text: string, files: Attachment[]) => void}
   */
  put_back(text, files) {
    this.#attachments.put_back(files);
    this.#set([text, this.#input.value].filter(Boolean).join("\n\n"));
    this.#input.focus();
  }

  /** Not on a touch screen, where the keyboard would cover the answer. */
  focus() {
    this.#fit();
    if (!touch.matches) this.#input.focus();
  }

  /** @param {string} text */
  #set(text) {
    this.#input.value = text;
    this.#changed();
  }

  #changed() {
    const { files, is_reading } = this.#attachments;
    this.#send.disabled = is_reading || (!this.#input.value.trim() && files.length === 0);
    this.#fit();
    this.#keep_draft();
  }

  #fit() {
    this.#input.style.height = "auto";
    this.#input.style.height = `${this.#input.scrollHeight}px`;
  }

  #keep_draft() {
    try {
      sessionStorage.setItem(draft_key, this.#input.value);
      this.#draft_is_kept = true;
    } catch {
      if (!this.#input.value || !this.#draft_is_kept) return;
      this.#draft_is_kept = false;
      warn("The browser's storage did not take what you have typed, so reloading the page would lose it.");
    }
  }
}
