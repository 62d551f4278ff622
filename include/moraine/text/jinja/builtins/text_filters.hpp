// The filters that make or change text.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/builtins/collection_methods.hpp"
#include "moraine/text/jinja/casing.hpp"
#include "moraine/text/jinja/json.hpp"
#include "moraine/text/jinja/operators.hpp"
#include "moraine/text/jinja/splitting.hpp"
#include "moraine/text/jinja/word_wrap.hpp"

namespace moraine::detail::jinja {

/// Most of these filters call the method of their name, on the value as a string.
inline value method_filter(const call& c) {
  const std::string_view name = c.name == "trim" ? "strip" : c.name;
  return (*find_method(kind::string, name))(to_string(c.self, c.work), c.given, c.context);
}

inline value center_filter(const call& c) {
  const arguments width{{c.optional(0, value::integer(80))}, {}};
  return (*find_method(kind::string, "center"))(to_string(c.self, c.work), width, c.context);
}

/// Unlike the method, this starts a word only after white space, a hyphen or an opening bracket.
inline value title_filter(const call& c) {
  const value subject = to_string(c.self, c.work);
  const std::string_view text = subject.as_string();
  const auto between = [](char32_t code, std::string_view) {
    return is_space(code) || code == '-' || code == '(' || code == '{' || code == '[' || code == '<';
  };
  text_builder out(c.work);
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t word = skip_while(text, begin, between);
    const std::size_t second = skip_characters(text, word, 1);
    const std::size_t end = skip_while(text, second, std::not_fn(between));
    out.append(to_case(letter_case::upper, substring(subject, {begin, second}, c.work), c.work).as_text());
    out.append(to_case(letter_case::lower, substring(subject, {second, end}, c.work), c.work).as_text());
    begin = end;
  }
  return value::string(out);
}

inline value replace_filter(const call& c) {
  const value count = c.optional(2);
  value result =
      replace(to_string(c.self, c.work), to_string(c.required(0), c.work).as_string(),
              to_string(c.required(1), c.work).as_text(), count.is(kind::none) ? -1 : count.as_integer(), c.work);
  result.markup = false;
  return result;
}

/// A string as it is, or that many spaces.
inline marked_text indentation(const value& width, budget& work) {
  const bool given = width.is(kind::string);
  return repeat(given ? width : value::trusted(" "), given ? 1 : width.as_integer(), work).as_text();
}

inline value indent_filter(const call& c) {
  const marked_text indent = indentation(c.optional(0, value::integer(4)), c.work);
  const value text = arithmetic("+", c.self, value::trusted("\n"), c.work);
  text_builder out(c.work);
  for (const byte_range line : cut_lines(text.as_string(), false, c.work)) {
    const bool first = line.begin == 0;
    if (!first) out.append("\n", !text.as_text().is_trusted({line.begin - 1, line.begin}));
    if (first ? c.flag(1) : c.flag(2) || line.begin != line.end) out.append(indent);
    out.append(text.as_text(), line);
  }
  return string_like(c.self, out);
}

inline value truncate_filter(const call& c) {
  const std::int64_t length = c.integer(0, 255);
  const value end = c.optional(2, value::trusted("..."));
  const std::int64_t leeway = c.optional(3).is(kind::none) ? 5 : c.integer(3, 5);
  if (length < length_of(end, c.work) || leeway < 0) fail("truncate was given too short a length or leeway");
  if (length_of(c.self, c.work) - length <= leeway) return c.self;
  const std::string_view text = c.self.as_string();
  std::size_t kept = skip_characters(text, 0, length - length_of(end, c.work));
  if (!c.flag(1)) kept = std::min(text.substr(0, kept).rfind(' '), kept);
  return arithmetic("+", substring(c.self, {0, kept}, c.work), end, c.work);
}

inline value wordcount_filter(const call& c) {
  const value text = to_string(c.self, c.work);
  c.work.spend_lookups(text.as_text().size());
  std::int64_t words = 0;
  bool in_word = false;
  for_each_character(text.as_string(), [&](char32_t code, byte_range) {
    if (!std::exchange(in_word, is_word_character(code)) && in_word) ++words;
  });
  return value::integer(words);
}

inline value wordwrap_filter(const call& c) {
  const value separator = c.optional(2).is(kind::none) ? value::trusted("\n") : c.required(2);
  if (separator.markup) lack("wordwrap with a separator that went through safe");
  const std::string_view text = c.self.as_string();
  const wrap_style style{
      .width = c.integer(0, 79), .break_words = c.flag(1, true), .break_at_hyphens = c.flag(3, true)};
  std::vector<byte_range> lines;
  for (const byte_range paragraph : cut_lines(text, false, c.work)) {
    const std::size_t before = lines.size();
    word_wrapper(text, paragraph, style, c.work).add_lines(lines);
    if (lines.size() == before) lines.emplace_back();
  }
  text_builder out(c.work);
  append_joined(out, c.self.as_text(), lines, separator.as_text());
  return value::string(out);
}

inline value format_filter(const call& c) {
  if (!c.given.positional.empty() && !c.given.named.empty()) fail("format takes named arguments or others, not both");
  const value given = c.given.named.empty() ? value::tuple(c.given.positional) : named_arguments(c.given, c.work);
  return arithmetic("%", to_string(c.self, c.work), given, c.work);
}

/// transformers replaces Jinja's own filter with `json.dumps`, which neither sorts keys nor escapes HTML.
inline value tojson_filter(const call& c) {
  json_style style;
  style.ensure_ascii = c.flag(0);
  style.sort_keys = c.flag(3);
  if (!c.optional(1).is(kind::none)) style.indent = indentation(c.required(1), c.work);
  style.item_separator = marked_text::trusted(style.indent ? "," : ", ");
  style.key_separator = marked_text::trusted(": ");
  if (!c.optional(2).is(kind::none)) {
    const std::vector<value> pair = unpack(c.required(2), 2, c.work);
    c.work.spend_bytes(pair[0].as_text().size() + pair[1].as_text().size());
    style.item_separator = pair[0].as_text();
    style.key_separator = pair[1].as_text();
  }
  text_builder out(c.work);
  json_writer(out, style).write(c.self);
  return value::string(out);
}

inline value with_sorted_keys(const value& subject, budget& work) {
  const nesting level = work.descend();
  if (!subject.is(kind::dict) && !subject.is(kind::list) && !subject.is(kind::tuple)) return subject;
  std::vector<value> keys = subject.is(kind::dict) ? subject.contents().keys : std::vector<value>();
  std::vector<value> items = subject.contents().items;
  work.spend_steps(4 + keys.size() + items.size());
  for (value& item : items) item = with_sorted_keys(item, work);
  if (subject.is(kind::dict)) {
    items = sorted_by(keys, items, false, work);
    keys = sorted_by(keys, keys, false, work);
  }
  return value::collect(subject.type(), std::move(keys), std::move(items)).derived_from(subject);
}

inline value pprint_filter(const call& c) {
  value text = convert('r', with_sorted_keys(c.self, c.work), c.work);
  if (length_of(text, c.work) > 80) lack("pprint of more than one line");
  return text;
}

inline constexpr builtin text_filters[] = {
    {"capitalize", method_filter},
    {"center", center_filter, {"width"}},
    {"format", format_filter, {"*"}},
    {"indent", indent_filter, {"width", "first", "blank"}},
    {"lower", method_filter},
    {"pprint", pprint_filter},
    {"replace", replace_filter, {"old", "new", "count"}},
    {"string", [](const call& c) { return to_string(c.self, c.work); }},
    {"title", title_filter},
    {"tojson", tojson_filter, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", method_filter, {"chars"}},
    {"truncate", truncate_filter, {"length", "killwords", "end", "leeway"}},
    {"upper", method_filter},
    {"wordcount", wordcount_filter},
    {"wordwrap", wordwrap_filter, {"width", "break_long_words", "wrapstring", "break_on_hyphens"}},
};

}  // namespace moraine::detail::jinja
