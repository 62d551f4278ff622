// The chat: shows one conversation, and asks, stops and regenerates in it. Others may go on being answered meanwhile.
import { Answer } from "./answer.js";
import { Composer } from "./composer.js";
import { Conversation, has_output, new_turn } from "./conversations.js";
import { by_id } from "./dom.js";
import { Follower } from "./follower.js";
import { announce, warn } from "./notices.js";
import { TitleBar } from "./title_bar.js";
import { TurnView } from "./turn_view.js";

/** Sends `change` when it shows another conversation than before, or that one's id or title has changed. */
export class Chat extends EventTarget {
  current = new Conversation();

  #conversations;
  #server;
  #settings;
  #follower = new Follower();
  #composer = new Composer({ send: (text, files) => this.#ask(text, files), stop: () => this.current.running?.stop() });
  #title_bar = new TitleBar((id, name) => this.#rename(id, name));
  /** @type {TurnView[]} */
  #views = [];
  /** @type {TurnView | null} */
  #running_view = null;
  #frame = 0;

  /**
   * @param {import("./conversations.js").Conversations} conversations
   * @param {import("./server.js").Server} server
   * @param {import("./settings.js").Settings} settings
   */
  constructor(conversations, server, settings) {
    super();
    this.#conversations = conversations;
    this.#server = server;
    this.#settings = settings;
    conversations.addEventListener("change", () => this.#catch_up());
    server.addEventListener("report", () => this.#draw_soon());
    by_id("turns").addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("details:not([open]) > summary")) this.#follower.pause();
    });
    window.addEventListener("pagehide", () => this.#save_partial_answers());
    document.addEventListener("visibilitychange", () => document.hidden && this.#save_partial_answers());
    window.addEventListener("beforeunload", (event) => {
      if (conversations.list().some((each) => each.unsaved)) event.preventDefault();
    });
  }

  /** @param {string} id With none that can be read, a new conversation is shown. */
  open(id) {
    const found = this.#conversations.find(id);
    if (found?.unreadable) {
      const flaw = found.unreadable === "newer" ? "was saved by a newer version of Moraine" : "is damaged";
      warn(`That conversation ${flaw}, so it cannot be shown. It stays in the browser until you delete it.`);
    }
    this.current = found && !found.unreadable ? found : new Conversation();
    this.#draw();
    this.#follower.follow();
    this.#composer.focus();
    this.dispatchEvent(new Event("change"));
  }

  /** Another tab may have changed or deleted the conversation. */
  #catch_up() {
    if (this.current.updated === 0) return;
    const found = this.#conversations.find(this.current.id);
    this.current = found && !found.unreadable ? found : new Conversation();
    this.#draw();
    this.dispatchEvent(new Event("change"));
  }

  /** @type {(question: string, files?: import("./attachments.js").Attachment[]) => void} */
  #ask(question, files) {
    this.current.turns.push(new_turn(question, files));
    this.#answer(this.current);
  }

  /**
   * Goes on in a new conversation, so that the answers that followed the old question are not lost.
   * @type {(turn: import("./conversations.js").Turn, question: string) => void}
   */
  #ask_instead(turn, question) {
    history.pushState(null, "", location.href); // So that Back leads to the old one.
    this.current = this.current.branch(this.current.turns.indexOf(turn));
    this.#ask(question, turn.files);
    this.#composer.focus();
  }

  /** @type {(id: string, name: string) => void} */
  #rename(id, name) {
    const conversation = this.#conversations.find(id);
    if (conversation) this.#save(Object.assign(conversation, { name }));
  }

  #regenerate() {
    const [replaced] = this.current.turns.splice(-1);
    this.current.turns.push(new_turn(replaced.question, replaced.files));
    this.#answer(this.current, has_output(replaced) ? replaced : undefined);
    this.#composer.focus();
  }

  /** Takes back a question that has no answer. */
  #edit() {
    const conversation = this.current;
    const [{ question, files = [] }] = conversation.turns.splice(-1);
    this.#composer.put_back(question, files);
    if (conversation.turns.length > 0) this.#save(conversation);
    else this.#conversations.remove(conversation);
  }

  /**
   * @param {Conversation} conversation
   * @param {import("./conversations.js").Turn} [replaced] Comes back if nothing is written in its place.
   */
  async #answer(conversation, replaced) {
    const { turns } = conversation;
    const turn = turns[turns.length - 1];
    warn("");
    conversation.updated = Date.now();
    conversation.running = new Answer(turns, this.#settings.values);
    conversation.running.addEventListener("change", () => this.#draw_soon());
    if (!replaced) this.#save(conversation);
    this.#draw();
    this.#follower.follow();

    await conversation.running.run(this.#server);

    conversation.running = null;
    if (replaced && !has_output(turn)) {
      turns[turns.length - 1] = replaced;
      warn(turn.error);
    } else {
      announce(turn.error || (turn.ending === "stopped" ? "Stopped" : "The answer is ready"));
    }
    this.#save(conversation);
    if (turn.ending === "failed" || this.#server.report.state !== "ready") this.#server.refresh();
  }

  /** @param {Conversation} conversation */
  #save(conversation) {
    try {
      this.#conversations.save(conversation);
    } catch (failure) {
      warn(`This conversation is not saved. ${/** @type {Error} */ (failure).message}`);
    }
  }

  #save_partial_answers() {
    for (const each of this.#conversations.list()) {
      if (each.running && has_output(each.turns[each.turns.length - 1])) this.#save(each);
    }
  }

  #draw_soon() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#draw());
  }

  /** Only the last turn of a conversation ever changes or is replaced. */
  #draw() {
    const { turns, running } = this.current;
    const views = this.#views;
    while (views.length > 0 && views.at(-1)?.turn !== turns[views.length - 1]) views.pop()?.element.remove();
    if (this.#running_view && (!running || this.#running_view !== views.at(-1))) {
      this.#running_view.show_ended();
      this.#running_view = null;
    }
    for (const turn of turns.slice(views.length)) {
      const view = new TurnView(turn, {
        regenerate: () => this.#regenerate(),
        edit: () => this.#edit(),
        ask_instead: (question) => this.#ask_instead(turn, question),
      });
      if (running && turn === turns.at(-1)) this.#running_view = view;
      else view.show_ended();
      views.push(view);
      by_id("turns").append(view.element);
    }
    const is_loading = ["loading", "unloaded"].includes(this.#server.report.state);
    if (running) this.#running_view?.show_running(running.progress, is_loading);
    by_id("welcome").hidden = turns.length > 0;
    this.#title_bar.show(this.current);
    this.#composer.set_answering(running !== null);
  }
}
