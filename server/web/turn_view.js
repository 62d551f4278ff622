// Shows one question and its answer.
import { has_output, was_refused } from "./conversations.js";
import { copy_button } from "./copy.js";
import { element, icon, icon_button, set_text } from "./dom.js";
import { counted, duration, number, percent, speed } from "./format.js";
import { MarkdownView } from "./markdown.js";
import { question_view } from "./question_view.js";

/** @typedef {import("./conversations.js").Turn} Turn */

/** @type {Record<string, string>} */
const endings = {
  open: "Not finished",
  stopped: "Stopped",
  length: "Cut short: the context is full",
  limit: "Cut short by your limit on tokens",
};

/** @param {Turn} turn */
function summary_of(turn) {
  const { prompt_tokens, cached_tokens, answer_tokens, answer_seconds } = turn;
  const parts = [endings[turn.ending]];
  if (answer_tokens > 1 && answer_seconds > 0) parts.push(`${speed((answer_tokens - 1) / answer_seconds)} tokens/s`);
  if (answer_tokens > 0) parts.push(counted(answer_tokens, "token"));
  if (cached_tokens > 0) parts.push(`${percent(cached_tokens, prompt_tokens)} cached`);
  return parts.filter(Boolean).join(" · ");
}

/** @type {(label: string, action: () => void) => HTMLElement} */
function last_turn_button(label, action) {
  const button = element("button", { type: "button", class: "if-last" }, label);
  button.addEventListener("click", action);
  return button;
}

export class TurnView {
  #reasoning = new MarkdownView();
  #answer = new MarkdownView();
  #fold_label = element("span");
  #fold = element("details", {}, element("summary", {}, this.#fold_label, icon("chevron")), this.#reasoning.element);
  #waiting_label = element("span");
  #progress = element("progress", { "aria-label": "Prompt read" });
  #waiting = element("div", { class: "waiting" }, this.#waiting_label, this.#progress);
  #reply = element("div", { class: "reply" }, this.#fold, this.#answer.element, this.#waiting);
  #actions;

  /**
   * @param {Turn} turn
   * @param {{regenerate: () => void, edit: () => void, ask_instead: (question: string) => void}} actions The first
   *   two are offered while it is the last turn.
   */
  constructor(turn, actions) {
    this.turn = turn;
    this.#actions = actions;
    this.element = element(
      "article",
      { class: "turn" },
      element("h2", { class: "unseen" }, "You"),
      question_view(turn, actions.ask_instead),
      element("h2", { class: "unseen" }, "Answer"),
      this.#reply,
    );
  }

  /**
   * @param {import("./answer.js").Answer["progress"]} progress
   * @param {boolean} is_loading The model is not in memory yet.
   */
  show_running(progress, is_loading) {
    this.#show_output(false);
    this.#waiting.hidden = has_output(this.turn);
    const { processed = 0, total = 0 } = progress ?? {};
    const reading = `Reading the prompt: ${number(processed)} of ${counted(total, "token")}`;
    const waiting = is_loading ? "Loading the model…" : "Waiting for the model…";
    set_text(this.#waiting_label, processed > 0 ? reading : waiting);
    this.#progress.hidden = processed === 0;
    if (processed > 0) this.#progress.setAttribute("value", String(processed / total));
  }

  /** Once only. */
  show_ended() {
    const { turn } = this;
    const { regenerate, edit } = this.#actions;
    this.#show_output(true);
    this.#waiting.remove();
    if (turn.error) this.#reply.append(element("p", { class: "error" }, turn.error));

    const footer = element("footer");
    if (turn.answer) footer.append(copy_button("Copy answer", () => turn.answer));
    if (has_output(turn)) {
      const again = icon_button("again", "Regenerate", regenerate);
      again.classList.add("if-last");
      footer.append(again);
    } else {
      footer.append(last_turn_button("Try again", regenerate), last_turn_button("Edit", edit));
    }
    footer.append(element("span", { class: "summary" }, was_refused(turn) ? "Not sent" : summary_of(turn)));
    this.#reply.append(footer);
  }

  /** @param {boolean} ended */
  #show_output(ended) {
    const { reasoning, reasoning_seconds, answer } = this.turn;
    const thinking = !ended && !answer;
    this.#reply.setAttribute("aria-busy", String(!ended));
    this.#fold.hidden = !reasoning.trim();
    this.#fold.classList.toggle("thinking", thinking);
    set_text(this.#fold_label, `${thinking ? "Thinking" : "Thought"} for ${duration(reasoning_seconds)}`);
    this.#reasoning.show(reasoning, ended);
    this.#answer.show(answer, ended);
  }
}
