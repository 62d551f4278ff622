// What the server says of itself at /monitor, and its routes that list, load and unload models.

/**
 * @typedef {object} Report
 * @property {"ready" | "loading" | "unloaded" | "failed" | "offline" | "locked" | "unknown"} state The last three are
 *   the page's own: no reply, the key is refused, and not asked yet.
 * @property {string} [model]
 * @property {string} [error] Why it has failed.
 * @property {any} [plan] As `moraine plan --json` prints it.
 * @property {any} [status] The engine's counters.
 * @property {{layers: number, per_layer: number, tiers: string[]} | null} [experts]
 */

const patience_ms = 10_000;

/** Milliseconds between two questions. */
const pace = { monitor: 1000, unsettled: 1000, settled: 10_000 };

/** Asks only while the page is visible. Sends `report` after each reply. */
export class Server extends EventTarget {
  /** @type {Report} */
  report = { state: "unknown" };
  /** The model that the user has picked in this tab. Without one, questions go to whichever is loaded. */
  picked = "";

  #settings;
  #monitored = false;
  #timer = 0;
  #asked = 0;
  #answered = 0;

  /** @param {import("./settings.js").Settings} settings */
  constructor(settings) {
    super();
    this.#settings = settings;
    settings.addEventListener("change", () => this.#poll());
    document.addEventListener("visibilitychange", () => this.#poll());
  }

  /** @param {boolean} monitored Whether the monitor is shown. */
  watch(monitored) {
    this.#monitored = monitored;
    this.#poll();
  }

  async refresh() {
    const number = ++this.#asked;
    const report = await this.#ask();
    if (number < this.#answered) return this.report;
    this.#answered = number;
    this.report = report;
    this.dispatchEvent(new Event("report"));

    const unsettled = report.state === "loading" || report.state === "offline";
    const wait = this.#monitored ? pace.monitor : unsettled ? pace.unsettled : pace.settled;
    clearTimeout(this.#timer);
    if (report.state !== "locked") this.#timer = setTimeout(() => this.#poll(), wait);
    return report;
  }

  /**
   * Throws with the server's reason.
   * @param {"load" | "unload"} route
   */
  async command(route) {
    const body = JSON.stringify(route === "load" && this.picked ? { model: this.picked } : {});
    const soon = setTimeout(() => this.refresh(), pace.unsettled); // To show that it is loading.
    const reply = await fetch(route, { method: "POST", headers: this.#headers(), body });
    clearTimeout(soon);
    await this.refresh();
    if (reply.status === 409) throw new Error("it is in use. Try again when its answers have ended.");
    if (!reply.ok) throw new Error((await reply.json()).error.message);
  }

  /** @returns {Promise<string[] | null>} The names of the models, unless the server does not answer. */
  async models() {
    try {
      const reply = await fetch("v1/models", { headers: this.#headers(), signal: AbortSignal.timeout(patience_ms) });
      return reply.ok ? (await reply.json()).data.map((/** @type {{id: string}} */ each) => each.id) : null;
    } catch {
      return null;
    }
  }

  #poll() {
    if (!document.hidden) this.refresh();
  }

  /** @returns {Promise<Report>} */
  async #ask() {
    try {
      const options = { headers: this.#headers(), signal: AbortSignal.timeout(patience_ms) };
      const reply = await fetch(this.#monitored ? "monitor?experts=1" : "monitor", options);
      return reply.ok ? await reply.json() : { state: reply.status === 401 ? "locked" : "offline" };
    } catch {
      return { state: "offline" };
    }
  }

  /** @returns {Record<string, string>} */
  #headers() {
    const key = this.#settings.values.api_key;
    return key ? { "x-api-key": key } : {};
  }
}
