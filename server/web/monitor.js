// The monitor: what the engine is doing, and where the model lies in memory.
import { by_id, element, set_text } from "./dom.js";
import { counted, number, percent, speed } from "./format.js";
import { show_experts, show_picks } from "./monitor_experts.js";
import { show_memory } from "./monitor_memory.js";
import { warn } from "./notices.js";

const chart_samples = 60;

const state_texts = {
  ready: "The model is loaded. Unloading it frees its memory for other programs.",
  loading: "The model is loading.",
  unloaded: "The model is unloaded, and its memory is free. The next request loads it again.",
  failed: "The model has failed:",
  offline: "The server does not reply.",
  locked: "The server wants a valid API key. Enter it in the settings.",
  unknown: "",
};

/** @type {(id: string, value: string, note: string) => void} */
function show_tile(id, value, note) {
  set_text(by_id(`${id}-value`), value);
  set_text(by_id(`${id}-note`), note);
}

/** @type {(tokens: number, seconds: number) => number} */
const rate = (tokens, seconds) => (tokens > 0 && seconds > 0 ? tokens / seconds : 0);

/** @type {(id: string, now: number, average: number) => void} */
function show_speed(id, now, average) {
  show_tile(id, now ? speed(now) : "–", average ? `${speed(average)} on average` : "None yet");
}

export class Monitor {
  #server;
  /** @type {any} The counters of the report before. */
  #before = null;
  /** @type {number[]} The speed of answers, about a second apart. */
  #speeds = [];

  /** @param {import("./server.js").Server} server */
  constructor(server) {
    this.#server = server;
    server.addEventListener("report", () => by_id("monitor").hidden || this.#show());
    for (const route of /** @type {const} */ (["load", "unload"])) {
      by_id(route).addEventListener("click", () => this.#command(route));
    }
  }

  open() {
    this.#before = null;
    this.#speeds = [];
    by_id("monitor").focus();
  }

  /** @param {"load" | "unload"} route */
  async #command(route) {
    if (by_id(route).ariaDisabled === "true") return;
    warn("");
    try {
      await this.#server.command(route);
    } catch (failure) {
      warn(`The model could not be ${route}ed: ${/** @type {Error} */ (failure).message}`);
    }
  }

  #show() {
    const { state, error = "", plan, status, experts } = this.#server.report;
    set_text(by_id("state-text"), `${state_texts[state]} ${error}`);
    // A button that is `disabled` would drop the focus.
    by_id("load").ariaDisabled = String(state !== "unloaded" && state !== "failed");
    by_id("unload").ariaDisabled = String(state !== "ready");

    by_id("figures").hidden = state !== "ready";
    if (state === "ready") {
      this.#show_speeds(status);
      this.#show_requests(status, plan.context);
      show_memory(plan);
      by_id("experts").hidden = !experts;
      if (experts) {
        show_picks(status);
        show_experts(experts);
      }
    }
    this.#before = status;
  }

  /** @param {any} status */
  #show_speeds(status) {
    const gained = (/** @type {string} */ name) => status[name] - (this.#before ?? status)[name];
    const answering = rate(gained("answer_tokens"), gained("answer_seconds"));
    show_speed("answers", answering, rate(status.answer_tokens, status.answer_seconds));
    const reading = rate(gained("read_tokens"), gained("prompt_seconds"));
    show_speed("prompts", reading, rate(status.read_tokens, status.prompt_seconds));

    this.#speeds = [...this.#speeds, answering].slice(-chart_samples);
    const peak = Math.max(...this.#speeds);
    set_text(by_id("peak"), peak ? `Peak ${speed(peak)} tokens/s` : "None while this was open");
    const columns = Array.from({ length: chart_samples }, (_, at) => {
      const column = element("span");
      column.style.height = percent(this.#speeds[at - chart_samples + this.#speeds.length] ?? 0, peak);
      return column;
    });
    by_id("chart").replaceChildren(...columns);
  }

  /** @type {(status: any, context: number) => void} */
  #show_requests({ slots, waiting, requests, cached_tokens, read_tokens }, context) {
    /** @type {{busy: boolean, prompt_tokens: number, answer_tokens: number}[]} */
    const running = slots.filter((/** @type {any} */ slot) => slot.busy);
    show_tile("requests", `${running.length} of ${slots.length}`, `${waiting} waiting, ${number(requests)} ended`);
    const longest = Math.max(0, ...running.map((slot) => slot.prompt_tokens + slot.answer_tokens));
    show_tile("context", percent(longest, context), `of ${counted(context, "token")}`);
    show_tile("cache", percent(cached_tokens, cached_tokens + read_tokens), "of all prompt tokens");
  }
}
