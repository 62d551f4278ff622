// Finds the comments, strings, numbers and keywords of code, for their colours.
import { find_language } from "./languages.js";

/** @typedef {["" | "comment" | "string" | "number" | "keyword", string]} Part */

/** Code that comes as one line of this length is data, and not worth so many nodes. */
const longest = 10_000;

/**
 * The offset after the first `closer` that no backslash escapes. If there is none: the end of the line, or -1 for
 * what may span lines.
 * @type {(text: string, at: number, closer: string, spans_lines: boolean) => number}
 */
function end_of(text, at, closer, spans_lines) {
  const is_string = /["'`]/.test(closer);
  for (; at < text.length; at += is_string && text[at] === "\\" ? 2 : 1) {
    if (text[at] === "\n" && !spans_lines) return at;
    if (text.startsWith(closer, at)) return at + closer.length;
  }
  return spans_lines ? -1 : text.length;
}

/**
 * Joined, the parts are the text. Code is coloured in pieces, so each says what it leaves open for the next.
 * @param {string} text Whole lines.
 * @param {string} name Of the language, as it follows a fence.
 * @param {string} awaited What would end the comment or string that the text starts in, or nothing.
 * @returns {{parts: Part[], awaited: string}}
 */
export function highlight(text, name, awaited) {
  const language = find_language(name);
  if (!language || text.length > longest) return { parts: [["", text]], awaited: "" };
  const { token, keywords, closers, ignores_case } = language;
  /** @type {Part[]} */
  const parts = [];
  let done = 0;
  /** @type {(kind: Part[0], start: number, end: number) => void} */
  const add = (kind, start, end) => {
    if (start > done) parts.push(["", text.slice(done, start)]);
    if (end > start) parts.push([kind, text.slice(start, end)]);
    token.lastIndex = done = end;
  };
  /** @type {(start: number, inside: number, closer: string, spans_lines: boolean) => void} */
  const add_enclosed = (start, inside, closer, spans_lines) => {
    const end = end_of(text, inside, closer, spans_lines);
    awaited = end < 0 ? closer : "";
    add(/["'`]/.test(closer) ? "string" : "comment", start, end < 0 ? text.length : end);
  };

  token.lastIndex = 0;
  if (awaited) add_enclosed(0, 0, awaited, true);
  for (let found; (found = token.exec(text)); ) {
    const { long, comment, quote, number } = found.groups ?? {};
    const [start, end] = [found.index, token.lastIndex];
    if (long) add_enclosed(start, end, closers[long], true);
    else if (quote) add_enclosed(start, end, quote, false);
    else if (comment || number) add(comment ? "comment" : "number", start, end);
    else if (keywords.has(ignores_case ? found[0].toLowerCase() : found[0])) add("keyword", start, end);
  }
  add("", done, text.length);
  return { parts, awaited };
}
