// The page's Markdown parser: examples, and properties of seeded random texts.
import assert from "node:assert/strict";
import test from "node:test";

import { highlight } from "../../server/web/highlight.js";
import { BlockParser, max_depth } from "../../server/web/markdown_blocks.js";
import { GrowingText, max_open, parse_inline } from "../../server/web/markdown_inline.js";
import { pieces_of, random_markdown, seeded } from "./random_markdown.mjs";

function parse(pieces, ended = true) {
  const parser = new BlockParser();
  for (const piece of pieces) parser.write(piece);
  if (ended) parser.end();
  return parser.root;
}

const spell_inline = (nodes) =>
  nodes
    .map((node) => node.type ? `${node.type}${node.href ? `=${node.href}` : ""}{${spell_inline(node.children)}}` : node)
    .join("");

/** As `type{content}`, with only what tells the examples apart. */
function spell({ type, children, text, growing, level, start, language, align }) {
  const own = ["verbatim", "formula"].includes(type) ? text : spell_inline(parse_inline(text.trimEnd(), growing));
  const content = own + children.map(spell).join("");
  const detail = level ?? start ?? language ?? (align === "start" ? "" : align) ?? "";
  return ["root", "prose", "verbatim"].includes(type) ? content : `${type}${detail && `:${detail}`}{${content}}`;
}

const inlines_of = (block) => (block.type === "verbatim" ? [block.text] : parse_inline(block.text, block.growing));
const below = (node) => (node.text === undefined ? node.children : [...inlines_of(node), ...node.children]);
const all_of = (node) => (typeof node === "string" ? [node] : [node, ...below(node).flatMap(all_of)]);
const depth_of = (node) => (typeof node === "string" ? 0 : 1 + Math.max(0, ...below(node).map(depth_of)));

function for_seeds(check) {
  for (let seed = 1; seed <= 1500; ++seed) {
    const random = seeded(seed);
    const text = random_markdown(random);
    check(text, random, `seed ${seed}: ${JSON.stringify(text)}`);
  }
}

test("inline examples", () => {
  for (const [text, wanted = text] of [
    ["*a* **b** ***c*** ~~d~~ _e_ __f__", "em{a} strong{b} em{strong{c}} del{d} em{e} strong{f}"],
    ["**a *b* c** *d **e***", "strong{a em{b} c} em{d strong{e}}"],
    ["**Note:**text, 中**“文”**字", "strong{Note:}text, 中strong{“文”}字"],
    ["**match *.txt**", "strong{match *.txt}"],
    ["a*b + c*d, x**2 + y**2, 2 * 3 * 4, snake_case_name, ~5 to ~6, **open"],
    ["`*a*` `` b`c `` `open", "code{*a*} code{b`c} `open"],
    ["\\*a\\* \\`b\\` C:\\temp", "*a* `b` C:\\temp"],
    ['[a *b*](https://h.test/x_(y) "title")', "a=https://h.test/x_(y){a em{b}}"],
    ["(see http://h.test/a_b_c.)", "(see a=http://h.test/a_b_c{http://h.test/a_b_c}.)"],
    ["<mailto:a@h.test>", "a=mailto:a@h.test{mailto:a@h.test}"],
    ["[http://h.test/](HTTP://H.test/) a[0][1]", "a=http://h.test/{http://h.test/} a[0][1]"],
    ["![a cat](http://h.test/cat.png)", "a=http://h.test/cat.png{Image: a cat}"],
    ["[a](javascript:f()) [b](data:text/html,x) [c](/unload) [d](//h.test) [e](file:///x) <b>&amp;</b>"],
  ]) {
    assert.equal(spell_inline(parse_inline(text)), wanted);
  }
});

test("block examples", () => {
  for (const [text, wanted] of [
    ["# a #\n###### b\n#c\n\nd\n===", "heading:1{a}heading:6{b}paragraph{#c}heading:1{d}"],
    ["a\r\nb\r\n\r\n* * *\r\nc", "paragraph{a\nb}rule{}paragraph{c}"],
    ["> a\n> > b\n>\n> c", "quote{paragraph{a}quote{paragraph{b}}paragraph{c}}"],
    ["- a\n    - b\n- [x] c", "list{item{paragraph{a}list{item{paragraph{b}}}}item{paragraph{☑ c}}}"],
    ["3. a\n  - b\n\n4. c\n\nd", "list:3{item{paragraph{a}list{item{paragraph{b}}}}item{paragraph{c}}}paragraph{d}"],
    ["42.", "paragraph{42.}"],
    ["```go\n\t# *a*\n\n```\nb", "code:go{\t# *a*\n\n}paragraph{b}"],
    ["````md\n```\na\n```\n````", "code:md{```\na\n```\n}"],
    ["1. a\n   ~~~\n    b\nc\n   ~~~\n2. d", "list:1{item{paragraph{a}code{ b\nc\n}}item{paragraph{d}}}"],
    ["    a\n\n      b\n\nc", "code{a\n\n  b\n}paragraph{c}"],
    [
      "a\n| b | c |\n|:-:|--:|\n| `d\\|e` | f | g |\nh",
      "paragraph{a}table{row{cell:center{b}cell:end{c}}row{cell:center{code{d|e}}cell:end{f}cell{g}}}paragraph{h}",
    ],
    ["a | b\n-|-|-", "paragraph{a | b\n-|-|-}"],
  ]) {
    assert.equal(spell(parse([text])), wanted);
  }
});

test("formulas arrive whole, and prices stay prices", () => {
  const formulas = String.raw`\(ax^2\); \(a_1 *b* \{c\}\); \[ [a](b) \\[2pt] \]; $a_1*b_2$; $ x $; $ a = \$ $; $$_a_$$`;
  for (const formula of formulas.split("; ")) {
    assert.equal(spell(parse([`*So* ${formula}, _too_`])), `paragraph{em{So} math{${formula}}, em{too}}`);
  }
  for (const [text, wanted = `paragraph{${text}}`] of [
    ["From $5 to $10, $5-$10, US$5 or US$ 6, 5 $ and 6 $ more, $HOME/$USER, $(a)$(b), ($5) or ($ 6)"],
    ["\\(a and \\[b + c"],
    ["`$a$` \\$b\\$ \\[1\\]", "paragraph{code{$a$} $b$ [1]}"],
    ["\\[\na\n- b\n===\n\\]\nc", "formula{\\[\na\n- b\n===\n\\]}paragraph{c}"],
    ["So: $$\n\n+ a\n$$, then", "paragraph{So:}formula{$$\n+ a\n$$}paragraph{, then}"],
    ["a $$b\nc $$\nd", "paragraph{a math{$$b\nc $$}\nd}"],
    ["1. a\n   $$\n- b\n$$\n2. c", "list:1{item{paragraph{a}formula{$$\n- b\n$$}}item{paragraph{c}}}"],
    ["\\begin{align*}\na \\\\\n\\end{align*}", "formula{\\begin{align*}\na \\\\\n\\end{align*}}"],
    ["$$ a *b*\n\n*c*", "tex{$$ a *b*\n}paragraph{em{c}}"],
    ["a|b\n-|-\n$|x|$|$\\|y\\|$", "table{row{cell{a}cell{b}}row{cell{math{$|x|$}}cell{math{$\\|y\\|$}}}}"],
    ["a|b\n-|-\n$5|6$", "table{row{cell{a}cell{b}}row{cell{$5}cell{6$}}}"],
  ]) {
    assert.equal(spell(parse([text])), wanted);
  }
});

test("a long line is shown without delay, and breaks inside no span", () => {
  for (const unit of ["Some **bold. Words** and \\(a. b\\) `c. d`. ", "[a b](http://h.test/) ", "中文", "😀", "a😀"]) {
    const count = Math.ceil(20_000 / unit.length);
    const root = parse(unit.repeat(count).match(/.{1,7}/gs), false);
    const pieces = root.children[0].children;
    assert.ok(pieces.every(({ text }) => text.length < 6002 && text.isWellFormed()));
    const wanted = `paragraph{${spell_inline(parse_inline(unit)).repeat(count)}}`;
    assert.equal(spell(root).replace(/\s/g, ""), wanted.replace(/\s/g, ""));
  }
});

test("a growing text looks the same as when it is parsed from its start", () => {
  const words = ["word", "word", "word", "*a", "b*", "**c", "d**", "`", "\\(", "\\)", "$5", "$x", "y$", "[e", "f]"];
  for (let seed = 1; seed <= 40; ++seed) {
    const random = seeded(seed);
    const growing = new GrowingText();
    for (let text = ""; text.length < 1500; ) {
      text += ` ${random() < 0.8 ? "plain" : words[Math.floor(random() * words.length)]}`;
      assert.equal(spell_inline(growing.parse(text)), spell_inline(parse_inline(text, true)), text);
    }
  }
});

test("colours", () => {
  const spell_code = (...given) => highlight(...given).parts.map(([kind, text]) => (kind ? `${kind}{${text}}` : text));
  for (const [language, text, wanted, awaited = ""] of [
    ["C++", 'if (a.new > 1.5f) "\\"//" // b', 'keyword{if} (a.new > number{1.5f}) string{"\\"//"} comment{// b}'],
    ["python title", "'a\nNone x1 # b", "string{'a}\nkeyword{None} x1 comment{# b}"],
    ["rust", "&'a str, 'b'", "&'a str, string{'b'}"],
    ["sql", "Select 1 -- a", "keyword{Select} number{1} comment{-- a}"],
    ["sh", "echo $# #a", "echo $# comment{#a}"],
    ["js", "if */ if", "comment{if */} keyword{if}", "*/"],
    ["constructor", "if 1", "if 1"],
  ]) {
    assert.equal(spell_code(text, language, awaited).join(""), wanted);
  }
  assert.equal(highlight('a = """b\n', "py", "").awaited, '"""');
  for_seeds((text, random, name) => {
    const language = ["c", "js", "py", "html", "yaml", "sql"][Math.floor(random() * 6)];
    const { parts } = highlight(text, language, random() < 0.2 ? "`" : "");
    assert.equal(parts.map(([, part]) => part).join(""), text, name);
  });
});

test("half-written marks are not shown", () => {
  for (const [text, wanted] of [
    ["a **b", "paragraph{a strong{b}}"],
    ["a **b*", "paragraph{a strong{b}}"],
    ["a `b", "paragraph{a code{b}}"],
    ["a [b](http://h.te", "paragraph{a b}"],
    ["a \\(b *c* d", "paragraph{a \\(b *c* d}"],
    ["a\n-", "paragraph{a}"],
    ["```c\na\n``", "code:c{a\n}"],
    ["```c\na\nb", "code:c{a\nb\n}"],
  ]) {
    assert.equal(spell(parse([text], false)), wanted);
  }
});

test("the tree does not depend on how the text was cut", () => {
  for_seeds((text, random, name) => assert.equal(spell(parse(pieces_of(text, random))), spell(parse([text])), name));
});

test("every word is kept, in order", () => {
  for_seeds((text, _, name) => {
    const texts = all_of(parse([text])).map((node) => (typeof node === "string" ? node : node.language) ?? "");
    assert.deepEqual(texts.join("").match(/W\d+W/g), text.match(/W\d+W/g), name);
  });
});

test("links go only to the web and to mail, and hold no links", () => {
  let links = 0;
  for_seeds((text, random, name) => {
    for (const link of all_of(parse([text], random() < 0.5)).filter((node) => node.type === "a")) {
      assert.match(link.href, /^(https?:\/\/|mailto:)/, name);
      assert.equal(all_of(link).filter((node) => node.type === "a").length, 1, name);
      ++links;
    }
  });
  assert.ok(links > 500);
});

test("nesting is bounded", () => {
  const nested = (open, close) => `${open.repeat(3000)}a${close.repeat(3000)}`;
  for (const start of ["", "> ".repeat(3000), "- ".repeat(3000), "> 1. ".repeat(3000)]) {
    for (const text of [nested("*a **b ", "** c*"), nested("***a ", " b* c* d*"), nested("[~~", "~~](mailto:a)")]) {
      assert.ok(depth_of(parse([start + text])) <= 2 * max_depth + 3 * max_open + 4);
    }
  }
});

test("time is linear for texts that are made to be slow", () => {
  const units = [" ", "*a ", "a* ", "[", "[a](", "[a](b", "![", "`a``", "<http://", "http://a(", "|", "- ", "> ", " #"];
  units.push("\\(", "\\[ ", " $a", "$ ", "$$a");
  const lines = ["$$\n", "\\[\n", "a\n", "- a\n", "a|b\n-|-\n", "```\n", "    a\n", "\n"];
  const ticks = Array.from({ length: 600 }, (_, at) => "`".repeat(at + 1)).join("a");
  for (const text of [...[...units, ...lines].map((unit) => `${unit.repeat(200_000 / unit.length)}.`), ticks]) {
    const before = process.cpuUsage().user;
    spell(parse(text.match(/.{1,8}/gs)));
    // It takes a tenth of this. Reading everything again for each piece would be 2.5 billion steps.
    assert.ok(process.cpuUsage().user - before < 2e6, JSON.stringify(text.slice(0, 20)));
  }
});
