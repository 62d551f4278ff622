// The header's name of the model, which is a list where the server knows several.
import { by_id, element, set_text } from "./dom.js";
import { warn } from "./notices.js";

export class ModelPicker {
  #server;
  #list = by_id("models", HTMLSelectElement);
  /** @type {string[]} */
  #names = [];
  #listed_for = "";

  /** @param {import("./server.js").Server} server */
  constructor(server) {
    this.#server = server;
    server.addEventListener("report", () => {
      const { state, model } = server.report;
      if (`${state} ${model}` !== this.#listed_for) this.#fetch_names();
      this.#listed_for = `${state} ${model}`;
      this.#draw();
    });
    window.addEventListener("focus", () => this.#fetch_names()); // The user may have pulled one meanwhile.
    this.#list.addEventListener("change", () => this.#pick(this.#list.value));
  }

  async #fetch_names() {
    const names = this.#server.report.status ? await this.#server.models() : null;
    if (!names || JSON.stringify(names.sort()) === JSON.stringify(this.#names)) return;
    this.#names = names;
    if (!names.includes(this.#server.picked)) this.#server.picked = "";
    this.#list.replaceChildren(...names.map((name) => element("option", { value: name }, name)));
    this.#draw();
  }

  /** @param {string} name */
  async #pick(name) {
    const server = this.#server;
    const earlier = server.picked;
    server.picked = name;
    warn("");
    try {
      await server.command("load");
    } catch (failure) {
      if (server.picked === name) server.picked = earlier;
      warn(`The server could not change to ${name} (${/** @type {Error} */ (failure).message}).`);
    }
    this.#draw();
  }

  #draw() {
    const name = this.#server.picked || this.#server.report.model;
    if (!name) return;
    set_text(by_id("model"), name);
    if (this.#list.value !== name) this.#list.value = name;
    this.#list.hidden = this.#names.length < 2;
    by_id("model").classList.toggle("unseen", !this.#list.hidden);
  }
}
