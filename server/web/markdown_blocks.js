// Markdown's blocks, read line by line as they arrive. A finished line is never read again.
import { find_break } from "./markdown_inline.js";
import {
  alignment,
  cells_of,
  dedent,
  fence,
  formula_mark,
  heading,
  indent_of,
  is_blank,
  item_mark,
  only_marks,
  quote_mark,
  rule,
  task_mark,
} from "./markdown_lines.js";

/**
 * @typedef {object} Block
 * @property {"root" | "quote" | "list" | "item" | "paragraph" | "code" | "table" | "row" | "rule" | "heading" | "cell"
 *   | "prose" | "verbatim" | "formula" | "tex"} type A formula is `tex` until it is closed.
 * @property {Block[]} children Those of a paragraph are `prose`, and those of code and tex `verbatim`.
 * @property {string} text Of a heading, cell, prose, verbatim or formula.
 * @property {boolean} [growing] Its last line is unfinished.
 * @property {number} [level] Of a heading.
 * @property {number} [start] Of a numbered list.
 * @property {number} [indent] Of an item or code: the columns to take off its lines.
 * @property {number} [least_indent] Of an item: a line with less is outside it.
 * @property {string} [fence] What closes tex, or code that is not indented code.
 * @property {string} [language]
 * @property {string} [align] Of a cell.
 * @property {boolean} [header] Of a cell.
 */

/** Of quotes and list items. The marks of deeper ones stay text. */
export const max_depth = 16;

/** Text is kept in pieces of about this many characters, so that only the last has to be drawn again. */
const piece_length = 2000;

/** A paragraph's line is broken when it is this long, since a browser lays out a whole line again when it grows. */
const longest_line = 2 * piece_length;

/** @type {(type: Block["type"], more?: Partial<Block>) => Block} */
const block = (type, more) => ({ type, children: [], text: "", ...more });

/**
 * The unfinished last line is put into the tree too, and taken out again when more text comes. So between two calls
 * a block changes only if it was the last child of its parent, not counting children that have since been replaced.
 */
export class BlockParser {
  root = block("root");

  /** The quotes and items that the last line was in, after the root. */
  #open = [this.root];
  /** @type {Block | null} The paragraph, code, tex or table that the next line may continue. */
  #leaf = null;
  /** Blank lines after indented code, which are part of it only if it goes on. */
  #blanks = 0;
  #unfinished = "";
  /** @type {"no" | "yes" | "never"} Whether the start of the current line has been broken off. */
  #broken = "no";
  #shown_length = 0;
  /** @type {(() => void)[] | null} Not null while the tree has the unfinished line. */
  #undo = null;

  /** @param {string} text */
  write(text) {
    const lines = text.split("\n");
    lines[0] = this.#unfinished + lines[0];
    this.#unfinished = lines.pop() ?? "";
    // What cannot be broken is read again only when it has grown by a share of itself, which keeps the time linear.
    if (lines.length === 0 && this.#broken === "never" && this.#unfinished.length < 1.05 * this.#shown_length) return;
    this.#retract();
    for (const line of lines) {
      this.#take(this.#break_off(line));
      this.#broken = "no";
    }
    this.#unfinished = this.#break_off(this.#unfinished);
    this.#shown_length = this.#unfinished.length;
    if (!only_marks.test(this.#unfinished)) this.#take_for_now(this.#unfinished);
  }

  end() {
    this.#retract();
    if (this.#unfinished) this.#take(this.#unfinished);
    this.#unfinished = "";
  }

  /**
   * Takes the start of a paragraph's long line for good, and gives the rest. Where it breaks depends on no later text.
   * @param {string} line
   */
  #break_off(line) {
    while (line.length > longest_line && this.#broken !== "never") {
      const end = find_break(line.slice(0, longest_line), piece_length, 1.5 * piece_length);
      this.#take_for_now(line.slice(0, end));
      const is_prose = this.#leaf?.type === "paragraph";
      this.#retract();
      if (is_prose) this.#take(line.slice(0, end));
      line = line.slice(is_prose ? end : 0);
      this.#broken = is_prose ? "yes" : "never";
    }
    return line;
  }

  /** @param {string} line */
  #take_for_now(line) {
    const before = { open: this.#open, leaf: this.#leaf, blanks: this.#blanks };
    this.#undo = [() => ({ open: this.#open, leaf: this.#leaf, blanks: this.#blanks } = before)];
    this.#take(line);
  }

  #retract() {
    for (const step of this.#undo?.reverse() ?? []) step();
    this.#undo = null;
  }

  /** @type {(parent: Block, child: Block) => Block} */
  #append(parent, child) {
    parent.children.push(child);
    this.#undo?.push(() => parent.children.pop());
    return child;
  }

  /** @param {Block} parent */
  #remove_last(parent) {
    const removed = parent.children.splice(-1);
    this.#undo?.push(() => parent.children.push(...removed));
  }

  /** @type {(piece: Block, text: string) => void} */
  #rewrite(piece, text) {
    const before = piece.text;
    this.#undo?.push(() => Object.assign(piece, { text: before, growing: false }));
    Object.assign(piece, { text, growing: this.#undo !== null });
  }

  /** @type {(leaf: Block, line: string) => void} */
  #add_line(leaf, line) {
    let piece = leaf.children.at(-1);
    if (!piece || piece.text.length >= piece_length) {
      piece = this.#append(leaf, block(leaf.type === "paragraph" ? "prose" : "verbatim"));
    }
    this.#rewrite(piece, `${piece.text}${line}\n`);
  }

  /**
   * Closes all but the first `depth` open blocks, and gives the last of those.
   * @param {number} depth
   */
  #close(depth) {
    this.#open = this.#open.slice(0, depth);
    this.#leaf = null;
    this.#blanks = 0;
    return this.#open[depth - 1];
  }

  /** @param {string} whole_line */
  #take(whole_line) {
    if (this.#broken === "yes" && this.#leaf) {
      this.#add_line(this.#leaf, whole_line.trim());
      return;
    }
    let { line, depth } = this.#continue_containers(whole_line.replace(/\r$/, ""));
    if (depth === this.#open.length && this.#leaf && this.#continue_leaf(this.#leaf, line)) return;
    for (let rest; depth <= max_depth && (rest = this.#open_container(line, depth)) !== null; ++depth) line = rest;
    this.#open_leaf(line, depth);
  }

  /** @type {(line: string) => {line: string, depth: number}} */
  #continue_containers(line) {
    let depth = 1;
    for (; depth < this.#open.length; ++depth) {
      const { type, indent, least_indent = 0 } = this.#open[depth];
      if (type === "quote") {
        if (!quote_mark.test(line)) break;
        line = line.replace(quote_mark, "");
      } else {
        // Models often forget to indent the code in a list.
        if (indent_of(line) < least_indent && !is_blank(line) && !this.#leaf?.fence) break;
        line = dedent(line, indent);
      }
    }
    return { line, depth };
  }

  /** @type {(leaf: Block, line: string) => boolean} */
  #continue_leaf(leaf, line) {
    if (leaf.type === "paragraph") return this.#underline(leaf, line) || this.#open_table(leaf, line);
    if (leaf.type === "tex") return this.#continue_formula(leaf, line);
    if (leaf.type === "table") {
      if (!line.includes("|") || [heading, quote_mark, item_mark, fence].some((mark) => mark.test(line))) return false;
      const columns = leaf.children[0].children;
      const cells = cells_of(line, columns.length);
      const children = cells.map((text, column) => block("cell", { text, align: columns[column]?.align }));
      this.#append(leaf, block("row", { children }));
    } else if (leaf.fence) {
      const closes = line.trim().startsWith(leaf.fence) && /^(`+|~+)$/.test(line.trim());
      if (closes && indent_of(line) < (leaf.indent ?? 0) + 4) this.#leaf = null;
      else this.#add_line(leaf, dedent(line, leaf.indent));
    } else if (is_blank(line)) {
      ++this.#blanks;
    } else {
      if (indent_of(line) < 4) return false;
      this.#add_line(leaf, "\n".repeat(this.#blanks) + dedent(line, 4));
      this.#blanks = 0;
    }
    return true;
  }

  /**
   * As in TeX, a formula does not go on after an empty line. So a stray mark spoils only its paragraph.
   * @type {(tex: Block, line: string) => boolean}
   */
  #continue_formula(tex, line) {
    const closer = tex.fence ?? "";
    const end = line.indexOf(closer) + closer.length;
    if (is_blank(line)) return /^(\$\$|\\\[)\n$/.test(tex.children[0].text);
    if (end < closer.length) {
      this.#add_line(tex, line);
      return true;
    }
    const depth = this.#open.length;
    const parent = this.#close(depth);
    const text = tex.children.map((piece) => piece.text).join("") + line.slice(0, end);
    this.#remove_last(parent);
    this.#append(parent, block("formula", { text }));
    if (!is_blank(line.slice(end))) this.#add_prose(line.slice(end).trim(), depth);
    return true;
  }

  /** @type {(line: string, depth: number) => boolean} */
  #open_formula(line, depth) {
    const mark = formula_mark.exec(line);
    if (!mark) return false;
    const closer = mark[1] ? `\\end${mark[1]}` : mark[0] === "$$" ? "$$" : "\\]";
    const before = line.slice(0, mark.index);
    const prose = (this.#leaf?.type === "paragraph" ? this.#leaf.children.at(-1)?.text : "") + before;
    const is_inside = prose.split("$$").length % 2 === 0 || prose.lastIndexOf("\\[") > prose.lastIndexOf("\\]");
    if (is_inside || (!mark[1] && line.includes(closer, mark.index + 2))) return false;
    if (before) this.#add_prose(before.trim(), depth);
    const tex = this.#append(this.#close(depth), block("tex", { fence: closer }));
    this.#leaf = tex;
    if (mark[1]) return this.#continue_formula(tex, line); // It may end on this line.
    this.#add_line(tex, line.slice(mark.index));
    return true;
  }

  /** @type {(line: string, depth: number) => void} */
  #add_prose(line, depth) {
    if (this.#leaf?.type !== "paragraph") this.#leaf = this.#append(this.#close(depth), block("paragraph"));
    this.#add_line(this.#leaf, line);
  }

  /** @type {(paragraph: Block, line: string) => boolean} */
  #underline(paragraph, line) {
    const text = paragraph.children[0].text.trim();
    if (!/^(={3,}|-{3,})$/.test(line.trim()) || paragraph.children.length > 1 || text.includes("\n")) return false;
    const parent = this.#close(this.#open.length);
    this.#remove_last(parent);
    this.#append(parent, block("heading", { text, level: line.includes("=") ? 1 : 2 }));
    return true;
  }

  /**
   * The paragraph's last line becomes the header.
   * @type {(paragraph: Block, line: string) => boolean}
   */
  #open_table(paragraph, line) {
    const rulers = line.includes("|") ? cells_of(line) : [""];
    if (!rulers.every((ruler) => /^:?-+:?$/.test(ruler))) return false;
    const piece = paragraph.children[paragraph.children.length - 1];
    const start = piece.text.lastIndexOf("\n", piece.text.length - 2) + 1;
    const titles = cells_of(piece.text.slice(start));
    if (titles.length !== rulers.length) return false;

    const parent = this.#close(this.#open.length);
    if (start > 0) this.#rewrite(piece, piece.text.slice(0, start));
    else this.#remove_last(paragraph.children.length > 1 ? paragraph : parent);
    const children = titles.map((text, at) => block("cell", { text, header: true, align: alignment(rulers[at]) }));
    this.#leaf = this.#append(parent, block("table", { children: [block("row", { children })] }));
    return true;
  }

  /**
   * Gives the rest of the line, or null if it starts neither a quote nor an item.
   * @type {(line: string, depth: number) => string | null}
   */
  #open_container(line, depth) {
    const quoted = quote_mark.exec(line);
    const mark = quoted ?? (rule.test(line) ? null : item_mark.exec(line));
    if (!mark) return null;
    const parent = this.#close(depth);
    const rest = line.slice(mark[0].length);
    if (quoted) {
      this.#open.push(this.#append(parent, block("quote")));
      return rest;
    }
    const start = mark[1] ? Number(mark[1]) : undefined;
    let list = parent.children.at(-1);
    if (list?.type !== "list" || typeof list.start !== typeof start) {
      list = this.#append(parent, block("list", { start }));
    }
    const indent = indent_of(line) + mark[0].trimStart().length;
    // Two columns are enough also after "1. ", as models often write it.
    this.#open.push(this.#append(list, block("item", { indent, least_indent: indent_of(line) + 2 })));
    return rest.replace(task_mark, (_, done) => (done === " " ? "☐ " : "☑ "));
  }

  /** @type {(line: string, depth: number) => void} */
  #open_leaf(line, depth) {
    const fenced = fence.exec(line);
    const titled = heading.exec(line);
    const indented = depth === 1 && indent_of(line) >= 4 && this.#leaf?.type !== "paragraph";
    if (is_blank(line)) {
      this.#close(depth);
    } else if (fenced) {
      const language = (fenced[2] ?? fenced[4]).trim();
      const code = block("code", { fence: fenced[1] ?? fenced[3], language, indent: indent_of(line) });
      this.#leaf = this.#append(this.#close(depth), code);
    } else if (titled && !indented) {
      const text = titled[2].trim().replace(/ #+$/, "");
      this.#append(this.#close(depth), block("heading", { text, level: titled[1].length, growing: !!this.#undo }));
    } else if (rule.test(line)) {
      this.#append(this.#close(depth), block("rule"));
    } else if (indented) {
      this.#leaf = this.#append(this.#close(depth), block("code"));
      this.#add_line(this.#leaf, dedent(line, 4));
    } else if (!this.#open_formula(line.trim(), depth)) {
      this.#add_prose(line.trim(), depth);
    }
  }
}
