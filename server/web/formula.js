// Draws TeX as MathML, which needs no fonts of ours. KaTeX parses it, but the nodes are made here: from a list of what
// is harmless, and in the part of MathML that every browser draws.
import { element } from "./dom.js";

/**
 * A node of KaTeX's tree.
 * @typedef {object} Parsed
 * @property {string} [type]
 * @property {Record<string, string>} [attributes]
 * @property {Parsed[]} [children]
 * @property {string[]} [classes]
 * @property {string} [text]
 * @property {string | null} [character] Of a space.
 * @property {number} [width] Of a space, in em.
 */

const longest = 10_000;
const deepest = 40;
/** With a macro of its own, or a billion columns, a short formula takes KaTeX for ever. */
const endless = [
  /\\(?:[egx]?def|(?:future)?let|(?:new|renew|provide)command)(?![A-Za-z])/,
  /\\begin(?!\s*\{[A-Za-z]+\*?\})/,
  /\\begin\s*\{align(?:ed)?at\*?\}(?!\{\d\d?\})/,
];
const options = { output: "mathml", strict: "ignore", maxSize: 10 };

const tags = new Set(`math mfrac mi mn mo mover mpadded mphantom mroot mrow mspace msqrt mstyle msub msubsup msup mtable
  mtd mtext mtr munder munderover`.split(/\s+/));
const attributes = `accent accentunder depth display displaystyle fence height largeop linethickness lspace mathsize
  maxsize minsize rspace scriptlevel separator stretchy voffset width`.split(/\s+/);

/**
 * Browsers ignore `mathvariant`, so letters become Unicode's mathematical ones. For each variant: where its A and its 0
 * are, and the letters that Unicode had before.
 * @type {Record<string, [number, number?, Record<string, string>?]>}
 */
const alphabets = {
  bold: [0x1d400, 0x1d7ce],
  "bold-italic": [0x1d468, 0x1d7ce],
  italic: [0x1d434, undefined, { h: "ℎ" }],
  script: [
    0x1d49c,
    undefined,
    { B: "ℬ", E: "ℰ", F: "ℱ", H: "ℋ", I: "ℐ", L: "ℒ", M: "ℳ", R: "ℛ", e: "ℯ", g: "ℊ", o: "ℴ" },
  ],
  fraktur: [0x1d504, undefined, { C: "ℭ", H: "ℌ", I: "ℑ", R: "ℜ", Z: "ℨ" }],
  "double-struck": [0x1d538, 0x1d7d8, { C: "ℂ", H: "ℍ", N: "ℕ", P: "ℙ", Q: "ℚ", R: "ℝ", Z: "ℤ" }],
  "sans-serif": [0x1d5a0, 0x1d7e2],
  monospace: [0x1d670, 0x1d7f6],
};
const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/** @type {(text: string, variant: string) => string} */
function in_variant(text, variant) {
  if (!Object.hasOwn(alphabets, variant)) return text;
  const [first, zero, older = {}] = alphabets[variant];
  return text
    .replace(/[A-Za-z]/g, (letter) => older[letter] ?? String.fromCodePoint(first + letters.indexOf(letter)))
    .replace(/\d/g, (digit) => (zero ? String.fromCodePoint(zero + Number(digit)) : digit));
}

/** @type {(tag: string) => Element} */
const math_element = (tag) => document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);

/** @type {(table: Element, columns: string[]) => void} */
function align_columns(table, columns) {
  for (const row of table.children) {
    for (const [at, cell] of [...row.children].entries()) {
      if (["left", "right"].includes(columns[at])) cell.classList.add(columns[at]);
    }
  }
}

/**
 * Throws for what a browser would draw wrongly or too slowly.
 * @type {(parent: Element, node: Parsed, depth: number, variant?: string) => void}
 */
function append_math(parent, node, depth, variant = "") {
  const { type = "", attributes: given = {}, children = [], classes = [], text, character, width } = node;
  if (depth > deepest || given.linebreak === "newline") throw new RangeError("not drawn");
  if (type === "annotation" || (type === "mtd" && classes.length > 0)) return; // Such a cell is for a row's number.
  if (text !== undefined || (character && parent.matches("mi, mo, mtext"))) {
    parent.append(in_variant(text ?? character ?? "", variant));
    return;
  }
  const made = math_element(width !== undefined ? "mspace" : tags.has(type) ? type : "mrow");
  if (width !== undefined) made.setAttribute("width", `${Math.max(width, 0)}em`);
  for (const name of attributes) if (name in given) made.setAttribute(name, given[name]);
  if (given.mathvariant === "normal") made.setAttribute("mathvariant", "normal");
  if (given.notation) made.classList.add(given.notation.includes("strike") ? "struck" : "boxed");
  for (const child of children) append_math(made, child, depth + 1, given.mathvariant);
  if (type === "mo" && made.textContent === "\u2061") made.setAttribute("rspace", "0.17em"); // After `sin`.
  if (type === "mtable") align_columns(made, given.columnalign?.split(" ") ?? []);
  parent.append(made);
}

/**
 * A browser's MathML has neither numbered rows nor line breaks, but it has text and tables.
 * @param {string} tex
 */
function simplified(tex) {
  const untagged = tex.replace(/\\tag\{([^{}]*)\}/g, "\\qquad\\text{($1)}");
  const has_lines = tex.includes("\\\\") && !/\\begin|\\substack/.test(tex);
  return has_lines ? `\\begin{gathered}${untagged}\n\\end{gathered}` : untagged;
}

/**
 * What cannot be drawn is shown as it was written.
 * @param {string} source With its marks, such as `$x$` or `\[x\]`, or an environment.
 */
export function draw_formula(source) {
  const mark = /^(?:\$\$?|\\[([]|)/.exec(source)?.[0] ?? "";
  const tex = source.slice(mark.length, source.length - mark.length);
  if (source.length <= longest && !endless.some((pattern) => pattern.test(tex))) {
    try {
      const displayMode = mark !== "$" && mark !== "\\(";
      const katex = Reflect.get(window, "katex");
      const [math] = katex.__renderToDomTree(simplified(tex), { ...options, displayMode }).children;
      const box = element("span", { class: displayMode ? "formula apart" : "formula", dir: "ltr", title: source });
      append_math(box, math, 0);
      return box;
    } catch {
      // It is not TeX that KaTeX knows, or that a browser can draw.
    }
  }
  return element("span", { class: "tex", dir: "ltr" }, source);
}
