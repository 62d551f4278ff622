// Seeded texts that are dense with Markdown's marks, for Node and for the browser.

const marks = [
  ...["\n", "\n", "\n", "\n\n", "\r\n", " ", " ", "  ", "\t", "\n  ", "\n    ", "\\", "😀", "中"],
  ...["\n# ", "\n- ", "\n1. ", "\n  - ", "\n> ", "> ", "- ", "\n---\n", "\n===\n", "\n```", "\n```\n", "\n~~~\n"],
  ...["|", " | ", "\n|-|:-:|\n", "\n| a | b |\n|-|-|\n", "*", " *", "**", " **", "***", "_", " _", "~~", "`", "``"],
  ...["[", "![", "]", "](http://127.0.0.1/a) ", "](javascript:f()) ", "](mailto:a) ", "](data:,a) ", "<", ">", "<b>"],
  ...[" http://127.0.0.1/b ", "<https://127.0.0.1/c>", "&lt;"],
  ...["$", " $", "$ ", "$$", "\n$$", "\\(", "\\)", "\n\\[", "\\]", "\n\\begin{cases}", "\\end{cases}"],
  ...["\n```c\n", "/*", "*/", '"'],
];

/** Numbers from 0 to 1, from the generator in Numerical Recipes. */
export function seeded(seed) {
  let state = Math.imul(seed, 0x9e3779b9);
  return () => ((state = Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

/** Its words are `W0W`, `W1W` and so on. One text in ten has lines long enough to fill a piece, or to be broken. */
export function random_markdown(random) {
  const filler = random() < 0.1 ? " filler".repeat(random() < 0.5 ? 100 : 400) : "";
  const part = (_, at) => (random() < 0.35 ? `W${at}W${filler}` : marks[Math.floor(random() * marks.length)]);
  return Array.from({ length: Math.ceil(random() * 80) }, part).join("");
}

export function pieces_of(text, random) {
  const pieces = [];
  const longest = text.length < 1000 ? 8 : 300;
  for (let at = 0; at < text.length; ) pieces.push(text.slice(at, (at += Math.ceil(random() * longest))));
  return pieces;
}
