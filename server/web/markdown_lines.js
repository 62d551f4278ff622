// What a single line of Markdown can be, and how it is taken apart.
import { formula_at } from "./markdown_inline.js";

export const quote_mark = /^[ \t]*> ?/;
export const item_mark = /^[ \t]*(?:[-*+]|(\d{1,9})[.)])[ \t]+(?=\S)/;
export const task_mark = /^\[([ xX])\] /;
export const rule = /^[ \t]*([-*_])(?:[ \t]*\1){2,}[ \t]*$/;
export const heading = /^[ \t]*(#{1,6})[ \t](.*)$/s;
export const fence = /^[ \t]*(?:(`{3,})([^`]*)|(~{3,})(.*))$/s;
/** Starts a formula that has lines of its own, if it begins or ends a line. */
export const formula_mark = /^(?:\$\$|\\\[|\\begin(\{\w{1,12}\*?\}))|(?<=[\s:])(?:\$\$|\\\[)$/;
/** An unfinished line like this could still become almost anything, and would flicker. */
export const only_marks = /^[-\s=*_`~#|:+>]{0,400}$|^\s{0,40}\d{1,3}[.)]? ?$/;

/** @type {(line: string) => boolean} */
export const is_blank = (line) => line.trim() === "";

/** @type {(line: string) => number} */
export function indent_of(line) {
  let columns = 0;
  for (let at = 0; line[at] === " " || line[at] === "\t"; ++at) columns += line[at] === " " ? 1 : 4;
  return columns;
}

/** @type {(line: string, columns?: number) => string} */
export function dedent(line, columns = 0) {
  let at = 0;
  for (; columns > 0 && (line[at] === " " || line[at] === "\t"); ++at) columns -= line[at] === " " ? 1 : 4;
  return line.slice(at);
}

/**
 * A row that would have more cells than `columns` has bars in its formulas, as in `$|x|$`.
 * @type {(line: string, columns?: number) => string[]}
 */
export function cells_of(line, columns = Infinity) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  const keeps_bars = inner.split(/(?<!\\)\|/).length > columns;
  const cells = [""];
  for (let at = 0, part; at < inner.length; at += part.length) {
    const formula = "$\\".includes(inner[at]) ? formula_at(inner, at) : undefined;
    const whole = formula && (keeps_bars || !/(?<!\\)\|/.test(formula));
    part = whole ? formula : inner.slice(at, at + (inner[at] === "\\" ? 2 : 1));
    if (part === "|") cells.push("");
    else cells[cells.length - 1] += part === "\\|" ? "|" : part;
  }
  return cells.map((cell) => cell.trim());
}

/** @type {(ruler: string) => string} */
export const alignment = (ruler) => (!ruler.endsWith(":") ? "start" : ruler.startsWith(":") ? "center" : "end");
