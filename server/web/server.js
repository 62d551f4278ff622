// What the server says of itself at /monitor, and its routes that load and unload the model.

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
    const reply = await fetch(route, { method: "POST", headers: this.#headers() });
    await this.refresh();
    if (reply.status === 409) throw new Error("it is in use. Try again when its answers have ended.");
    if (!reply.ok) throw new Error((await reply.json()).error.message);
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
