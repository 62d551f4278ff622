// The saved conversations. Each is a record of its own, so that two tabs meet only if they use the same one.
import * as pictures from "./pictures.js";
import * as storage from "./storage.js";

/** @typedef {import("./attachments.js").Attachment} Attachment */

/**
 * @typedef {object} Turn
 * @property {string} question
 * @property {Attachment[]} [files] Attached to the question.
 * @property {string} reasoning
 * @property {string} answer
 * @property {string} ending `open`, `completed`, `stopped`, `length`, `limit` or `failed`.
 * @property {string} error
 * @property {number} reasoning_seconds
 * @property {number} prompt_tokens This and the rest are 0 unless the server has ended the answer.
 * @property {number} cached_tokens
 * @property {number} answer_tokens
 * @property {number} answer_seconds From the first token to the last.
 */

const prefix = "moraine.conversation.";
const title_length = 80;

/** @type {(question: string, files?: Attachment[]) => Turn} */
export const new_turn = (question, files = []) => ({
  question,
  ...(files.length > 0 && { files }),
  reasoning: "",
  answer: "",
  ending: "open",
  error: "",
  reasoning_seconds: 0,
  prompt_tokens: 0,
  cached_tokens: 0,
  answer_tokens: 0,
  answer_seconds: 0,
});

/** @type {(turn: Turn) => boolean} */
export const has_output = (turn) => Boolean(turn.reasoning || turn.answer);

/**
 * Such a question is not part of the history, or one that was too long would block all that follow.
 * @type {(turn: Turn) => boolean}
 */
export const was_refused = (turn) => turn.ending === "failed" && !has_output(turn);

/** @type {(file: Attachment) => boolean} */
const is_sound_file = (file) =>
  storage.is_like(file, { name: "", text: "" }) && storage.is_like_or_lacks(file, { picture: "", bytes: 0 });

/** @type {(turn: Turn) => boolean} */
const is_sound_turn = (turn) => storage.is_like(turn, new_turn("")) && (turn.files ?? []).every(is_sound_file);

/** @type {(record: any) => boolean} */
const is_sound = (record) =>
  typeof record.updated === "number" &&
  storage.is_like_or_lacks(record, { name: "" }) &&
  record.turns.length > 0 &&
  record.turns.every(is_sound_turn);

/** @type {(text: string) => string} */
const shortened = (text) =>
  text.trim().slice(0, title_length).replace(/\s+/g, " ").replace(/[\ud800-\udbff]$/, "");

/**
 * From the record's text, so that one which cannot be read keeps its pictures too.
 * @type {(stored: string | null) => string[]}
 */
const picture_ids = (stored) => Array.from((stored ?? "").matchAll(/"picture":"(\w+)"/g), ([, id]) => id);

/**
 * Deletes the pictures of a former record that none shows now. A branch shares those of its origin.
 * @param {string | null} former
 */
function release_pictures(former) {
  const ids = picture_ids(former);
  const shown = ids.length > 0 ? storage.keys(prefix).flatMap((key) => picture_ids(storage.read(key))) : [];
  for (const id of ids) if (!shown.includes(id)) pictures.remove(id);
}

const new_id = () => Array.from(crypto.getRandomValues(new Uint32Array(2)), (part) => part.toString(36)).join("");

export class Conversation {
  id = new_id();
  updated = 0;
  /** The user's own title, or empty. */
  name = "";
  /** @type {Turn[]} */
  turns = [];
  /** @type {storage.Unreadable | null} If set, it has no turns and is never written. */
  unreadable = null;
  /** @type {string | null} The record as this tab last read or wrote it. */
  stored = null;
  unsaved = false;
  /** @type {import("./answer.js").Answer | null} The one that is being written. */
  running = null;

  get title() {
    if (this.unreadable) return this.unreadable === "newer" ? "Saved by a newer version" : "Damaged conversation";
    const [first] = this.turns;
    return this.name || (first ? shortened(first.question || (first.files?.[0]?.name ?? "")) : "New chat");
  }

  /**
   * Whether each word is somewhere in it, in either case.
   * @param {string[]} words In lower case.
   */
  has_words(words) {
    if (words.length === 0) return true;
    const texts = this.turns.flatMap(({ question, answer, files = [] }) => [
      question,
      answer,
      ...files.flatMap(({ name, text }) => [name, text]),
    ]);
    const all = [this.title, ...texts].join("\n").toLowerCase();
    return words.every((word) => all.includes(word));
  }

  /**
   * A new conversation with copies of the first `count` turns.
   * @param {number} count
   */
  branch(count) {
    const name = count > 0 || this.name ? `${this.title.replace(/ \(edited\)$/, "")} (edited)` : "";
    return Object.assign(new Conversation(), { name, turns: structuredClone(this.turns.slice(0, count)) });
  }
}

/** Sends `change` when the list or one of its entries has changed. */
export class Conversations extends EventTarget {
  /** @type {Map<string, Conversation>} */
  #by_id = new Map();

  constructor() {
    super();
    this.#reload();
    for (const event of ["storage", "pageshow"]) window.addEventListener(event, () => this.#reload());
  }

  /** The latest first. */
  list() {
    return [...this.#by_id.values()].sort((a, b) => b.updated - a.updated);
  }

  /** @param {string} id */
  find(id) {
    return this.#by_id.get(id);
  }

  /**
   * If this throws, the conversation stays in the list as `unsaved`.
   * @param {Conversation} conversation
   */
  save(conversation) {
    if (conversation.turns.length === 0) return;
    const stored = storage.read(prefix + conversation.id);
    if (stored !== null && stored !== conversation.stored) {
      // Another tab has changed it meanwhile. Both versions are kept.
      this.#load(conversation.id, stored);
      conversation.id = new_id();
    }
    this.#by_id.set(conversation.id, conversation);
    try {
      const { updated, name, turns } = conversation;
      conversation.unsaved = true;
      conversation.stored = storage.write(prefix + conversation.id, { updated, name, turns });
      conversation.unsaved = false;
      for (const id of picture_ids(conversation.stored)) pictures.store(id);
      release_pictures(stored);
    } finally {
      this.dispatchEvent(new Event("change"));
    }
  }

  /** @param {Conversation} conversation */
  remove(conversation) {
    conversation.turns = [];
    conversation.running?.stop();
    storage.remove(prefix + conversation.id);
    release_pictures(conversation.stored);
    this.#by_id.delete(conversation.id);
    this.dispatchEvent(new Event("change"));
  }

  /** @type {(id: string, stored: string) => void} */
  #load(id, stored) {
    const record = storage.decode(stored, is_sound);
    const content =
      typeof record === "string"
        ? { unreadable: record }
        : { updated: record.updated, name: record.name ?? "", turns: record.turns };
    this.#by_id.set(id, Object.assign(new Conversation(), content, { id, stored }));
  }

  /** Takes over what other tabs have done, except to conversations of which this tab has more than is stored. */
  #reload() {
    const stored_ids = storage.keys(prefix).map((key) => key.slice(prefix.length));
    for (const id of new Set([...this.#by_id.keys(), ...stored_ids])) {
      const known = this.#by_id.get(id);
      const stored = storage.read(prefix + id);
      if (known?.running || known?.unsaved || stored === known?.stored) continue;
      if (stored === null) this.#by_id.delete(id);
      else this.#load(id, stored);
    }
    this.dispatchEvent(new Event("change"));
  }
}
