// Shows Markdown as it arrives. Text only ever becomes text nodes, so nothing in it can run or load.
import { copy_button } from "./copy.js";
import { element } from "./dom.js";
import { BlockParser } from "./markdown_blocks.js";
import { parse_inline } from "./markdown_inline.js";

/** @typedef {import("./markdown_blocks.js").Block} Block */

/**
 * A block, and what the page shows of it.
 * @typedef {object} Drawn
 * @property {Block} block
 * @property {HTMLElement} outer
 * @property {HTMLElement} inner Holds its children or its text.
 * @property {Drawn[]} children
 * @property {string} text
 * @property {boolean} growing
 */

const plain_tags = /** @type {const} */ ({ quote: "blockquote", item: "li", paragraph: "p", row: "tr", rule: "hr" });

/** @type {(parent: HTMLElement, nodes: import("./markdown_inline.js").Inline[]) => HTMLElement} */
function append_inline(parent, nodes) {
  for (const node of nodes) {
    if (typeof node === "string") {
      if (node) parent.append(node);
    } else {
      const link = node.href ? { href: node.href, title: node.href, target: "_blank", rel: "noreferrer" } : {};
      parent.append(append_inline(element(node.type, link), node.children));
    }
  }
  return parent;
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
    case "root":
    case "prose":
    case "verbatim":
      return [element("span", { class: "lines", dir: block.type === "prose" ? "auto" : undefined })];
    default:
      return [element(plain_tags[block.type])];
  }
}

/** @type {(block: Block, outer: HTMLElement, inner?: HTMLElement) => Drawn} */
const blank = (block, outer, inner = outer) => ({ block, outer, inner, children: [], text: "", growing: false });

/**
 * Visits only the end of the tree, where all changes are.
 * @param {Drawn} drawn
 */
function update(drawn) {
  const { block, inner, children } = drawn;
  const { text, growing = false } = block;
  if (text !== drawn.text || growing !== drawn.growing) {
    Object.assign(drawn, { text, growing });
    inner.replaceChildren();
    append_inline(inner, block.type === "verbatim" ? [text] : parse_inline(text.trimEnd(), growing));
  }
  while (children.length > 0 && children.at(-1)?.block !== block.children[children.length - 1]) {
    children.pop()?.outer.remove();
  }
  if (children.length > 0) update(children[children.length - 1]);
  for (const child of block.children.slice(children.length)) {
    const [outer, content] = frame_of(child);
    const added = blank(child, outer, content);
    update(added);
    children.push(added);
    inner.append(outer);
  }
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
