// The list of conversations.
import { by_id, element, icon_button } from "./dom.js";
import { counted } from "./format.js";
import { announce, warn } from "./notices.js";

/** @typedef {import("./conversations.js").Conversation} Conversation */

export class Sidebar {
  #conversations;
  #list = by_id("conversations");
  #search = by_id("search", HTMLInputElement);
  #dialog = by_id("confirm", HTMLDialogElement);
  #doomed_id = "";

  /** @param {import("./conversations.js").Conversations} conversations */
  constructor(conversations) {
    this.#conversations = conversations;
    conversations.addEventListener("change", () => this.#draw());
    this.#search.addEventListener("input", () => {
      this.#draw();
      announce(`${counted(this.#list.childElementCount, "conversation")} found`);
    });
    this.#dialog.addEventListener("close", () => this.#dialog.returnValue === "delete" && this.#delete());
    // On a narrow screen it is a drawer.
    const drawer = by_id("sidebar");
    drawer.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("a, #open-settings")) drawer.hidePopover();
    });
    matchMedia("(width > 760px)").addEventListener("change", () => drawer.hidePopover());
    this.#draw();
  }

  /** Marks the link to what is shown. */
  mark_current() {
    for (const link of by_id("sidebar").querySelectorAll("a")) {
      link.ariaCurrent = link.hash === location.hash ? "page" : null;
    }
  }

  #draw() {
    const controls = () => [...this.#list.querySelectorAll("a, button")];
    const focused = controls().findIndex((control) => control === document.activeElement);
    const all = this.#conversations.list();
    const words = this.#search.value.toLowerCase().match(/\S+/g) ?? [];
    const found = all.filter((each) => each.has_words(words));
    this.#list.replaceChildren(...found.map((each) => this.#entry(each)));
    this.#search.hidden = all.length < 2 && words.length === 0;
    by_id("nothing-found").hidden = words.length === 0 || found.length > 0;
    /** @type {HTMLElement | undefined} */ (controls()[focused])?.focus();
    this.mark_current();
  }

  /** @param {Conversation} conversation */
  #entry({ id, title, unreadable, unsaved }) {
    const link = element("a", { href: `#chat/${id}`, title, dir: "auto" }, unsaved ? `Not saved: ${title}` : title);
    const button = icon_button("delete", `Delete ${title}`, () => {
      this.#doomed_id = id;
      by_id("confirm-title").textContent = title;
      this.#dialog.returnValue = "";
      this.#dialog.showModal();
    });
    return element("li", { class: unreadable || unsaved ? "flawed" : undefined }, link, button);
  }

  #delete() {
    const doomed = this.#conversations.find(this.#doomed_id);
    if (doomed) this.#conversations.remove(doomed);
    announce("Deleted");
    by_id("new-chat").focus();
    try {
      for (const each of this.#conversations.list()) if (each.unsaved) this.#conversations.save(each);
      warn("");
    } catch (failure) {
      warn(`A conversation is still not saved. ${/** @type {Error} */ (failure).message}`);
    }
  }
}
