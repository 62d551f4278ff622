// Gets the answer to a conversation's last question, and writes it into that turn as it comes.
import { pictures_of, with_files } from "./attachments.js";
import { was_refused } from "./conversations.js";
import { Failure, respond } from "./responses.js";
import { numbers } from "./settings.js";

/** @typedef {import("./conversations.js").Turn} Turn */
/** @typedef {import("./server.js").Server} Server */
/** @typedef {import("./settings.js").Settings["values"]} Values */

const retry_ms = 500;

/**
 * Pictures come first, as the models were trained.
 * @type {(turn: Turn) => Promise<string | object[]>}
 */
async function content_of({ question, files }) {
  const text = with_files(question, files);
  const parts = (await pictures_of(files)).map(({ name, url }) =>
    url ? { type: "input_image", image_url: url } : { type: "input_text", text: `[The picture ${name} is lost.]` },
  );
  return parts.length > 0 ? [...parts, { type: "input_text", text }] : text;
}

/**
 * The reasoning goes back too: only then does the prompt begin with what the server has cached.
 * @type {(turn: Turn) => Promise<object[]>}
 */
async function items_of(turn) {
  const { reasoning, answer } = turn;
  return [
    { role: "user", content: await content_of(turn) },
    ...(reasoning ? [{ type: "reasoning", content: [{ type: "reasoning_text", text: reasoning }] }] : []),
    ...(answer ? [{ role: "assistant", content: answer }] : []),
  ];
}

/** @type {(settings: Record<string, string>) => Record<string, unknown>} */
const request_for = (settings) => ({
  instructions: settings.system || null,
  reasoning: { effort: settings.effort || null },
  ...Object.fromEntries(Object.keys(numbers).flatMap((name) => (settings[name] ? [[name, +settings[name]]] : []))),
  store: false,
  return_progress: true,
});

/** @type {(failure: Failure, report: import("./server.js").Report) => string} */
function explain({ status, code, message }, { state }) {
  const detail = message ? ` (${message})` : "";
  if (code === "context_length_exceeded" || status === 413) {
    return `This is too long for the model${detail}. Shorten the message, or start a new chat.`;
  }
  if (status === 429) return `The server's queue is full${detail}. Try again in a moment.`;
  if (status === "lost") return `The connection to the server was lost${detail}.`;
  if (state === "locked") return "The server wants a valid API key. Enter it in the settings.";
  if (state === "offline") return "The server cannot be reached. Is it still running?";
  if (status === "unconnected") return "The server did not accept a WebSocket. A proxy may be in the way.";
  return `The server could not answer${detail}.`;
}

/** Sends `change` whenever there is more to show. */
export class Answer extends EventTarget {
  /** @type {{total: number, processed: number} | null} Tokens of the prompt. */
  progress = null;

  #stopper = new AbortController();
  #turn;
  #request;
  #items;
  #key;
  /** @type {number | null} */
  #first_token_ms = null;

  /**
   * @param {Turn[]} turns The last has no output yet.
   * @param {Values} settings
   */
  constructor(turns, settings) {
    super();
    this.#turn = turns[turns.length - 1];
    this.#request = request_for(settings);
    this.#items = Promise.all(turns.filter((turn) => !was_refused(turn)).map(items_of));
    this.#key = settings.api_key;
  }

  stop() {
    this.#stopper.abort();
  }

  /**
   * Whatever happens is told by the turn's `ending` and `error`.
   * @param {Server} server
   */
  async run(server) {
    const turn = this.#turn;
    if (server.picked) this.#request.model = server.picked;
    try {
      this.#request.input = (await this.#items).flat();
      const { status, usage } = await this.#respond_when_loaded(server);
      const at_limit = usage.output_tokens === this.#request.max_output_tokens;
      turn.ending = status === "completed" ? "completed" : at_limit ? "limit" : "length";
      turn.prompt_tokens = usage.input_tokens;
      turn.cached_tokens = usage.input_tokens_details.cached_tokens;
      turn.answer_tokens = usage.output_tokens;
    } catch (failure) {
      turn.ending = this.#stopper.signal.aborted ? "stopped" : "failed";
      if (turn.ending === "failed") turn.error = explain(/** @type {Failure} */ (failure), server.report);
    }
  }

  /** @param {Server} server */
  async #respond_when_loaded(server) {
    /** @type {(event: any, time_ms: number) => void} */
    const on_event = (event, time_ms) => {
      if (event.prompt_progress && !this.progress) server.refresh(); // The wait may be for a load that this has begun.
      this.#take(event, time_ms);
    };
    const options = { key: this.#key, signal: this.#stopper.signal, on_event };
    // One more try when the model is ready: it may have become so between the refusal and the question why.
    for (let retried = false; ; ) {
      try {
        return await respond(this.#request, options);
      } catch (failure) {
        if (!(failure instanceof Failure && ["unconnected", 503].includes(failure.status))) throw failure;
        const { state } = await server.refresh(); // A browser does not say why a socket was refused.
        if (state === "loading") await new Promise((resolve) => setTimeout(resolve, retry_ms));
        else if (state === "ready" && !retried) retried = true;
        else throw failure;
      }
    }
  }

  /** @type {(event: any, time_ms: number) => void} */
  #take(event, time_ms) {
    const turn = this.#turn;
    this.progress = event.prompt_progress ?? this.progress;
    if (event.type.endsWith(".delta") || event.type === "response.output_item.done") {
      this.#first_token_ms ??= time_ms;
      turn.answer_seconds = (time_ms - this.#first_token_ms) / 1000;
    }
    if (event.type === "response.output_text.delta") {
      turn.answer += event.delta;
    } else if (event.type === "response.reasoning_text.delta") {
      turn.reasoning += event.delta;
      turn.reasoning_seconds = turn.answer_seconds;
    }
    this.dispatchEvent(new Event("change"));
  }
}
