// What the colours need to know of each programming language.

/**
 * @typedef {object} Description
 * @property {string} names As they follow a fence.
 * @property {string} keywords
 * @property {RegExp} [comment] Starts one that ends with the line.
 * @property {RegExp} [quote] Starts a string that the same character ends, on the same line.
 * @property {Record<string, string>} [closers] For each start of a comment or string that may span lines.
 * @property {boolean} [ignores_case]
 */

const never = /(?!)/;
const hash = /(?<!\S)#/;
const like_c = { comment: /\/\//, closers: { "/*": "*/" } };
const with_backticks = { ...like_c, closers: { ...like_c.closers, "`": "`" } };
const with_text_blocks = { ...like_c, closers: { ...like_c.closers, '"""': '"""' } };
const flow = "break case continue default do else false for if return switch true while";
const classes = "catch class enum new private protected public static this throw try void";

/** @type {Description[]} */
const descriptions = [
  {
    names: "c h cpp c++ cc hpp cuda cu objc",
    ...like_c,
    keywords: `${flow} ${classes} auto bool char concept const constexpr define delete double endif explicit extern
      float goto ifdef ifndef include inline int long namespace noexcept nullptr operator override pragma requires short
      signed sizeof struct template typedef typename union unsigned using virtual volatile`,
  },
  {
    names: "java kotlin kt scala csharp cs c# dart swift",
    ...with_text_blocks,
    keywords: `${flow} ${classes} abstract async await bool boolean const double extends final finally float foreach fun
      func guard implements import in int interface is let long namespace nil null override package readonly string
      struct super throws using val var when`,
  },
  {
    names: "javascript js jsx mjs typescript ts tsx",
    ...with_backticks,
    keywords: `${flow} ${classes} as async await const delete export extends finally from function implements import in
      instanceof interface let null of readonly super type typeof undefined var yield`,
  },
  {
    names: "go golang",
    ...with_backticks,
    keywords: `${flow} chan const defer fallthrough func go goto import interface map nil package range select struct
      type var`,
  },
  {
    names: "rust rs",
    ...like_c,
    quote: /"|'(?=\\|[^']')/, // A lifetime starts no string.
    keywords: `as async await break const continue crate dyn else enum extern false fn for if impl in let loop match mod
      move mut pub ref return self Self static struct super trait true type unsafe use where while`,
  },
  {
    names: "php",
    ...like_c,
    keywords: `${flow} ${classes} as const echo elseif extends fn foreach function implements namespace null use`,
  },
  {
    names: "python py python3",
    comment: /#/,
    closers: { '"""': '"""', "'''": "'''" },
    keywords: `and as assert async await break class continue def del elif else except False finally for from global if
      import in is lambda None nonlocal not or pass raise return True try while with yield`,
  },
  {
    names: "ruby rb",
    comment: hash,
    keywords: `and begin break case class def do else elsif end ensure false for if in module next nil not or require
      rescue return self then true unless until when while yield`,
  },
  {
    names: "bash sh shell zsh",
    comment: hash,
    keywords: "case do done elif else esac export fi for function if in local return then until while",
  },
  {
    names: "sql mysql postgresql sqlite",
    ...like_c,
    comment: /--/,
    ignores_case: true,
    keywords: `all alter and as asc between by case create default delete desc distinct drop else end exists foreign
      from group having in index inner insert into is join key left like limit not null on or order outer over primary
      references right select set table then union update values when where with`,
  },
  { names: "json jsonc jsonl", ...like_c, quote: /"/, keywords: "true false null" },
  { names: "yaml yml toml ini", comment: hash, quote: /(?<!\w)["']/, keywords: "true false null" },
  { names: "css", closers: like_c.closers, keywords: "important import keyframes media" },
  { names: "html xml svg", closers: { "<!--": "-->" }, quote: /(?<==)["']/, keywords: "" },
];

/** @param {Description} description */
function prepare({ keywords, comment = never, quote = /"|(?<!\d)'/, closers = {}, ignores_case = false }) {
  const long = Object.keys(closers).map((opener) => opener.replace("*", "\\*"));
  const kinds = [
    `(?<long>${long.join("|") || never.source})`,
    `(?<comment>${comment.source}.*)`,
    `(?<quote>${quote.source})`,
    /(?<number>\d\w*(?:\.\d\w*)?)/.source,
    /\.?[\p{L}_$][\p{L}\w$]*/u.source, // With its dot, so that a member is no keyword.
  ];
  return { token: new RegExp(kinds.join("|"), "gu"), keywords: new Set(keywords.split(/\s+/)), closers, ignores_case };
}

const languages = new Map(
  descriptions.flatMap((description) => {
    const language = prepare(description);
    return description.names.split(" ").map((name) => /** @type {const} */ ([name, language]));
  }),
);

/** @param {string} info All that follows the fence. */
export const find_language = (info) => languages.get(/^[\w+#]{0,20}/.exec(info)?.[0].toLowerCase() ?? "");
