// Shows Markdown as it arrives. Text only ever becomes text nodes, so nothing in it can run or load.
import { copy_button } from "./copy.js";
import { element } from "./dom.js";
import { draw_formula } from "./formula.js";
import { highlight } from "./highlight.js";
import { BlockParser } from "./markdown_blocks.js";
import { GrowingText, parse_inline } from "./markdown_inline.js";

/** @typedef {import("./markdown_blocks.js").Block} Block */
/** @typedef {import("./markdown_inline.js").Inline} Inline */

/**
 * A block, and what the page shows of it.
 * @typedef {object} Drawn
 * @property {Block} block
 * @property {HTMLElement} outer
 * @property {HTMLElement} inner Holds its children or its text.
 * @property {Drawn[]} children
 * @property {string} text
 * @property {boolean} growing
 * @property {GrowingText} [growth]
 * @property {Inline[]} nodes What each child of `inner` shows, if that is text.
 * @property {string} awaited In code, what would end the comment or string that is open after its text.
 */

const plain_tags = /** @type {const} */ ({ quote: "blockquote", item: "li", paragraph: "p", row: "tr", rule: "hr" });

/** @type {(node: Inline) => Node | string} */
function draw_inline(node) {
  if (typeof node === "string") return node;
  if (node.type === "math") return draw_formula(String(node.children[0]));
  const link = node.href ? { href: node.href, title: node.href, target: "_blank", rel: "noreferrer" } : {};
  const made = element(node.type, { ...link, class: node.colour });
  for (const child of node.children) if (child) made.append(draw_inline(child));
  return made;
}

/** @type {(a: Inline, b: Inline) => boolean} */
const is_same = (a, b) =>
  a === b || typeof a === "string" || typeof b === "string"
    ? a === b
    : a.type === b.type &&
      a.href === b.href &&
      a.colour === b.colour &&
      a.children.length === b.children.length &&
      a.children.every((child, at) => is_same(child, b.children[at]));

/**
 * Keeps the start that has not changed, and with it the browser's layout and the user's selection.
 * @type {(drawn: Drawn, nodes: Inline[]) => void}
 */
function show_nodes(drawn, nodes) {
  const { inner, nodes: old } = drawn;
  let kept = 0;
  while (kept < old.length && kept < nodes.length && is_same(old[kept], nodes[kept])) ++kept;
  const [before, now, shown] = [old[kept], nodes[kept], inner.childNodes[kept]];
  if (typeof before === "string" && typeof now === "string" && now.startsWith(before) && shown instanceof Text) {
    shown.appendData(now.slice(before.length));
    ++kept;
  }
  for (let count = old.length; count > kept; --count) inner.lastChild?.remove();
  for (const node of nodes.slice(kept)) inner.append(draw_inline(node));
  drawn.nodes = nodes;
}

/**
 * The block's empty element, and the one in it that takes the content if that is another.
 * @type {(block: Block) => HTMLElement[]}
 */
function frame_of(block) {
  switch (block.type) {
    case "code": {
      const code = element("code");
      const copy = copy_button("Copy code", () => (code.textContent ?? "").replace(/\n$/, ""));
      const caption = element("figcaption", {}, element("span", {}, block.language ?? ""), copy);
      return [element("figure", {}, caption, element("pre", { dir: "ltr" }, code)), code];
    }
    case "table": {
      const table = element("table");
      return [element("div", { class: "table" }, table), table];
    }
    case "list":
      return [block.start === undefined ? element("ul") : element("ol", { start: block.start })];
    case "heading": // The page's own headings have the first two levels.
      return [element(`h${Math.min((block.level ?? 1) + 2, 6)}`)];
    case "cell":
      return [element(block.header ? "th" : "td", { class: block.align })];
    case "formula":
      return [element("div")];
    case "tex":
      return [element("div", { class: "tex", dir: "ltr" })];
    case "root":
    case "prose":
    case "verbatim":
      return [element("span", { class: "lines", dir: block.type === "prose" ? "auto" : undefined })];
    default:
      return [element(plain_tags[block.type])];
  }
}

/** @type {(a: Block, b: Block) => boolean} */
const has_same_frame = (a, b) =>
  /** @type {const} */ (["type", "level", "start", "language", "align", "header"]).every((key) => a[key] === b[key]);

/** @type {(block: Block, outer: HTMLElement, inner?: HTMLElement) => Drawn} */
function blank(block, outer, inner = outer) {
  return { block, outer, inner, children: [], text: "", growing: false, nodes: [], awaited: "" };
}

/** @type {(drawn: Drawn, language: string, awaited: string) => Inline[]} */
function parse_text(drawn, language, awaited) {
  const { block, text, growing } = drawn;
  if (block.type === "formula") return [{ type: "math", children: [text] }];
  if (block.type !== "verbatim") {
    drawn.growth = growing ? (drawn.growth ?? new GrowingText()) : undefined;
    return (drawn.growth?.parse(text.trimEnd()) ?? parse_inline(text.trimEnd())).filter(Boolean);
  }
  const coloured = highlight(text, language, awaited);
  drawn.awaited = coloured.awaited;
  return coloured.parts.map(([colour, part]) => (colour ? { type: "span", colour, children: [part] } : part));
}

/**
 * Visits only the end of the tree, where all changes are.
 * @param {Drawn} drawn
 * @param {string} language Of the code that this is a piece of.
 * @param {Drawn} [previous] The piece before it.
 */
function update(drawn, language = "", previous = undefined) {
  const { block, inner, children } = drawn;
  const { text, growing = false } = block;
  if (text !== drawn.text || growing !== drawn.growing) {
    Object.assign(drawn, { text, growing });
    show_nodes(drawn, parse_text(drawn, language, previous?.awaited ?? ""));
  }
  let at = children.length;
  while (at > 0 && children[at - 1].block !== block.children[at - 1]) --at;
  for (at = Math.max(at - 1, 0); at < block.children.length; ++at) {
    const child = block.children[at];
    // The blocks of an unfinished line are made anew whenever it grows, but their elements can stay.
    if (!children[at] || !has_same_frame(children[at].block, child)) {
      for (const stale of children.splice(at)) stale.outer.remove();
      const [outer, content] = frame_of(child);
      children.push(blank(child, outer, content));
      inner.append(outer);
    }
    update(Object.assign(children[at], { block: child }), block.language, children[at - 1]);
  }
  for (const stale of children.splice(block.children.length)) stale.outer.remove();
}

export class MarkdownView {
  element = element("div", { class: "prose" });

  #parser = new BlockParser();
  #root = blank(this.#parser.root, this.element);
  #length = 0;

  /**
   * @param {string} text All of it so far, so it starts with that of the last call.
   * @param {boolean} finished
   */
  show(text, finished) {
    if (text.length > this.#length) this.#parser.write(text.slice(this.#length));
    this.#length = text.length;
    if (finished) this.#parser.end();
    update(this.#root);
  }
}
