// The box in which the user types.
import { by_id } from "./dom.js";

const draft_key = "moraine.draft";
const touch = matchMedia("(pointer: coarse)");

export class Composer {
  #input = by_id("message", HTMLTextAreaElement);
  #send = by_id("send", HTMLButtonElement);
  #stop = by_id("stop");

  /** @param {{send: (text: string) => void, stop: () => void}} actions */
  constructor({ send, stop }) {
    const form = by_id("composer", HTMLFormElement);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const text = this.#input.value;
      if (this.#send.hidden || !text.trim()) return;
      this.#set("");
      send(text.replace(/^\s*\n/, "").trimEnd());
    });
    this.#input.addEventListener("keydown", (event) => {
      // Safari ends a composition before the Enter that confirms it, and marks that key only by this code.
      const composing = event.isComposing || event.keyCode === 229;
      // A keyboard on a screen has no Shift+Enter.
      const sends = !event.shiftKey && (!touch.matches || event.ctrlKey || event.metaKey);
      if (event.key !== "Enter" || composing || !sends) return;
      event.preventDefault();
      form.requestSubmit();
    });
    this.#input.addEventListener("input", () => this.#changed());
    // It takes the place of Send, so the second half of a double click lands on it.
    this.#stop.addEventListener("click", ({ detail }) => detail < 2 && stop());
    window.addEventListener("resize", () => this.#fit());
    this.#with_drafts((drafts) => this.#set(drafts.getItem(draft_key) ?? ""));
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
   * @param {string} text
   */
  put_back(text) {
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
    this.#send.disabled = !this.#input.value.trim();
    this.#fit();
    this.#with_drafts((drafts) => drafts.setItem(draft_key, this.#input.value));
  }

  #fit() {
    this.#input.style.height = "auto";
    this.#input.style.height = `${this.#input.scrollHeight}px`;
  }

  /** @param {(drafts: Storage) => void} use */
  #with_drafts(use) {
    try {
      use(sessionStorage);
    } catch {
      // The storage is full or turned off. The draft is still in the box, and only a reload would lose it.
    }
  }
}
