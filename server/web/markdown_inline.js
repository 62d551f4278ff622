// Markdown within a line: emphasis, code, formulas and links. Whatever else there is, HTML included, is text.

/**
 * @typedef {object} Span
 * @property {"em" | "strong" | "del" | "code" | "a" | "math" | "span"} type
 * @property {Inline[]} children Of a formula, its source with its marks.
 * @property {string} [href]
 * @property {string} [colour] Of a `span`, which is a part of code.
 */
/** @typedef {string | Span} Inline */
/** @typedef {{mark: string, at: number}} Opener The mark is also the node `at`, as text, until something closes it. */

/**
 * A stretch of text that is outside every span.
 * @typedef {object} Plain
 * @property {number} start
 * @property {number} end
 * @property {number} at Its place among the nodes.
 * @property {boolean} settled Nothing before it is open, so no later text changes what is before it.
 */

/** Older marks stay text. This bounds the nesting, and the search for a partner. */
export const max_open = 8;

/** The end of a growing text that is always parsed again. */
const unsettled_length = 100;

/** Each ends its search at the next mark of its kind, which keeps the time linear. */
const formula = new RegExp(
  [
    /\\\((?:[^\\]|\\[^()])+\\\)/,
    /\\\[(?!\w+\\\])(?:[^\\]|\\[^[\]])+\\\]/, // But `\[1\]` is a citation.
    /\$\$(?:[^$\\]|\\[^])+\$\$/,
    // Prices and the shell's variables have dollars too. Between spaces, only what looks like mathematics counts.
    /(?<![\w$])\$(?!\s)(?:[^$\\`\n]|\\.)+(?<![\s(/:])\$(?![\w${(])/,
    /(?<![\w$])\$ (?=[A-Za-z] \$|[\d.]+ \$|[^$\n]*[\\^_=+<>(])(?:[^$\\`\n]|\\.)+ \$(?![\w${]| \d)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "y",
);
const unfinished_formula = /\\\((?:[^\\]|\\[^()])*\\?$|\\\[(?:[^\\]|\\[^[\]])*\\?$|\$\$[^$]*\$?$/y;

/**
 * The formula that starts there, with its marks.
 * @type {(text: string, at: number) => string | undefined}
 */
export function formula_at(text, at) {
  formula.lastIndex = at;
  return formula.exec(text)?.[0];
}

const token = new RegExp(
  [
    /\\[!-/:-@[-`{-~]/,
    /`+|\*+|_+|~+|!?\[|\]|\$/,
    /<(?:https?:\/\/|mailto:)[^\s<>]{1,2048}>/,
    /\bhttps?:\/\/(?:[^\s<>()[\]`*"，。、）]|\([^\s<>()]{0,256}\)){1,2048}/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gi",
);
const destination = /\( ?<?((?:[^\s<>()]|\([^\s<>()]{0,256}\)){1,2048})>?(?: "[^"\n]{0,256}")? ?\)/y;
const unfinished_destination = /\([^\s()]{0,2048}$/y;

/**
 * Null unless it is a whole address of the web or of mail.
 * @type {(address: string) => string | null}
 */
function safe_href(address) {
  if (!URL.canParse(address)) return null;
  const { protocol, href } = new URL(address);
  return ["http:", "https:", "mailto:"].includes(protocol) ? href : null;
}

/** @type {(nodes: Inline[]) => Inline[]} */
const without_links = (nodes) =>
  nodes.flatMap((node) => {
    if (typeof node === "string") return node;
    return node.type === "a" ? node.children : { ...node, children: without_links(node.children) };
  });

class InlineParser {
  /** @type {Inline[]} */
  #nodes = [];
  /** @type {Opener[]} */
  #openers = [];
  /** @type {Map<number, number>} For each length, where the last run of that many backticks starts. */
  #last_ticks = new Map();
  /** @type {Plain[]} */
  plain = [];
  /** A mark has been left as text, which more text could change. */
  #undecided = false;
  #at = 0;
  #text;
  #growing;

  /**
   * @param {string} text
   * @param {boolean} growing
   */
  constructor(text, growing) {
    this.#text = text;
    this.#growing = growing;
    for (const run of text.matchAll(/`+/g)) this.#last_ticks.set(run[0].length, run.index);
  }

  parse() {
    for (let start = 0, found; (found = this.#match(token)); start = this.#at) {
      this.#add_plain(start, found.index);
      const mark = found[0];
      this.#at = found.index + mark.length;
      if (["$", "\\(", "\\["].includes(mark)) this.#formula(mark, found.index);
      else if (mark[0] === "\\") this.#nodes.push(mark[1]);
      else if (mark[0] === "`") this.#code(mark);
      else if ("*_~".includes(mark[0])) this.#emphasis(mark, this.#text[found.index - 1]);
      else if (mark === "]") this.#link();
      else if (mark.endsWith("[")) this.#open(mark);
      else this.#address(mark);
    }
    this.#add_plain(this.#at, this.#text.length);
    // What is being written in bold is shown in bold, rather than as asterisks that go away.
    const bold = this.#growing && this.#openers.findLast(({ mark }) => mark === "**");
    if (bold) this.#wrap(bold, 2, { type: "strong" });
    return this.#nodes;
  }

  /** @type {(start: number, end: number) => void} */
  #add_plain(start, end) {
    const settled = this.#openers.length === 0 && !this.#undecided;
    this.plain.push({ start, end, at: this.#nodes.length, settled });
    this.#nodes.push(this.#text.slice(start, end));
  }

  /** @param {RegExp} pattern */
  #match(pattern) {
    pattern.lastIndex = this.#at;
    return pattern.exec(this.#text);
  }

  /** @param {string} mark */
  #open(mark) {
    if (this.#openers.push({ mark, at: this.#nodes.length }) > max_open) this.#openers.shift();
    this.#nodes.push(mark);
  }

  /**
   * Puts all that follows the opener into a span, which uses up `length` of its characters.
   * @type {(opener: Opener, length: number, kind: Omit<Span, "children">) => Span}
   */
  #wrap(opener, length, kind) {
    const span = { ...kind, children: this.#nodes.splice(opener.at + 1) };
    while ((this.plain.at(-1)?.at ?? -1) > opener.at) this.plain.pop();
    this.#nodes[opener.at] = opener.mark = opener.mark.slice(length);
    this.#openers.length = this.#openers.indexOf(opener) + (opener.mark ? 1 : 0);
    this.#nodes.push(span);
    return span;
  }

  /** @type {(mark: string, start: number) => void} */
  #formula(mark, start) {
    this.#at = start;
    const whole = formula_at(this.#text, start);
    const text = whole ?? (this.#growing ? this.#match(unfinished_formula)?.[0] : undefined);
    this.#at += (text ?? mark).length;
    this.#undecided ||= !whole && (mark !== "$" || !this.#text.includes("$", this.#at));
    if (whole) this.#nodes.push({ type: "math", children: [whole] });
    else this.#nodes.push(text ?? (mark === "\\[" && this.#match(/\w+\\\]/y) ? "[" : mark));
  }

  /** @param {string} ticks */
  #code(ticks) {
    const start = this.#at;
    let end = this.#text.length;
    if ((this.#last_ticks.get(ticks.length) ?? -1) >= start) {
      for (let run; (run = this.#match(/`+/g)); ) {
        end = run.index;
        this.#at = end + run[0].length;
        if (run[0] === ticks) break;
      }
    } else if (this.#growing) {
      this.#at = end;
    } else {
      this.#undecided = true;
      this.#nodes.push(ticks);
      return;
    }
    const code = this.#text.slice(start, end);
    const padded = code.startsWith(" ") && code.endsWith(" ") && code.trim();
    if (code) this.#nodes.push({ type: "code", children: [padded ? code.slice(1, -1) : code] });
  }

  /**
   * Unlike in CommonMark nothing opens inside a word, so that `a*b + c*d` and `x**2 + y**2` keep their operators.
   * @type {(run: string, before?: string) => void}
   */
  #emphasis(run, before = " ") {
    const after = this.#text[this.#at] ?? " ";
    const word = run[0] === "_" ? /[\p{L}\p{N}]/u : /[a-z\d)]/i;
    const counts = run[0] === "~" ? run.length === 2 : run.length <= 3;
    const starts_word = word.test(after) && (run[0] === "_" || (run === "*" && !word.test(before)));
    while (counts && run && !/\s/.test(before) && !starts_word) {
      const opener =
        this.#openers.findLast(({ mark }) => mark === run) ?? this.#openers.findLast(({ mark }) => mark[0] === run[0]);
      if (!opener) break;
      const length = Math.min(run.length, opener.mark.length, 2);
      this.#wrap(opener, length, { type: run[0] === "~" ? "del" : length === 2 ? "strong" : "em" });
      run = run.slice(length);
    }
    if (counts && run && !/\s/.test(after) && !word.test(before)) this.#open(run);
    else this.#nodes.push(run);
  }

  #link() {
    const opener = this.#openers.findLast(({ mark }) => mark.endsWith("["));
    const found = opener && this.#match(destination);
    const href = found && safe_href(found[1]);
    if (opener && found && href) {
      const is_image = opener.mark === "![";
      const link = this.#wrap(opener, 2, { type: "a", href });
      link.children = without_links(link.children);
      if (link.children.every((node) => node === "")) link.children = [found[1]];
      if (is_image) link.children.unshift("Image: ");
      this.#at += found[0].length;
    } else if (opener && this.#growing && this.#match(unfinished_destination)) {
      this.#nodes[opener.at] = "";
      this.#at = this.#text.length;
    } else {
      this.#openers = this.#openers.filter((other) => other !== opener);
      this.#nodes.push("]");
    }
  }

  /** @param {string} written Bare, or between angle brackets. */
  #address(written) {
    const bracketed = written[0] === "<";
    const address = bracketed ? written.slice(1, -1) : written.replace(/[.,:;!?'_~]{1,8}$/, "");
    if (!bracketed) this.#at -= written.length - address.length;
    const href = safe_href(address);
    this.#nodes.push(href ? { type: "a", href, children: [address] } : bracketed ? written : address);
  }
}

/**
 * A place from `least` to `most` at which to break the text: after a sentence or a word outside all spans, if it can.
 * @type {(text: string, least: number, most: number) => number}
 */
export function find_break(text, least, most) {
  const parser = new InlineParser(text, false);
  parser.parse();
  for (const gap of [/[.!?] |[。！？]/u, /\s/u, /[^]/u]) {
    for (const { start, end } of parser.plain) {
      const from = Math.max(start, /[\udc00-\udfff]/.test(text[least]) ? least + 1 : least);
      const found = gap.exec(text.slice(from, Math.min(end, most)));
      if (found) return from + found.index + found[0].length;
    }
  }
  return /[\udc00-\udfff]/.test(text[most]) ? most - 1 : most;
}

/**
 * @param {string} text
 * @param {boolean} growing More may follow, so what is open is shown as if it were closed.
 * @returns {Inline[]}
 */
export function parse_inline(text, growing = false) {
  return new InlineParser(growing ? text.replace(/[*~]{1,3}$/, "") : text, growing).parse();
}

/** Parses a text each time that it has grown, but not again the start that is settled. */
export class GrowingText {
  #settled = "";
  /** @type {Inline[]} */
  #nodes = [];

  /** @param {string} text */
  parse(text) {
    if (!text.startsWith(this.#settled)) [this.#settled, this.#nodes] = ["", []];
    const rest = text.slice(this.#settled.length);
    if (rest.length > 2 * unsettled_length) this.#settle(rest);
    return this.#nodes.concat(parse_inline(text.slice(this.#settled.length), true));
  }

  /** @param {string} rest */
  #settle(rest) {
    const parser = new InlineParser(rest, false);
    parser.parse();
    for (const { start, end, settled } of parser.plain.reverse()) {
      const space = settled ? rest.slice(start, Math.min(end, rest.length - unsettled_length)).lastIndexOf(" ") : -1;
      if (space < 0) continue;
      const part = rest.slice(0, start + space + 1);
      this.#nodes.push(...parse_inline(part));
      this.#settled += part;
      return;
    }
  }
}
