// The string methods that pad, join, translate and format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "moraine/text/jinja/brace_format.hpp"
#include "moraine/text/jinja/builtins/collection_methods.hpp"

namespace moraine::detail::jinja {

template <char Align>
value pad_method(const call& c) {
  const value fill = fit_for(c.self, c.optional(1, value::trusted(" ")), c.work);
  if (count_characters(fill.as_string(), c.work) != 1) fail(c.name, " pads with one character");
  std::int64_t width = c.required(0).as_integer();
  text_builder out(c.work);
  // Unlike a format, `center` puts the odd one on the left if the width is odd.
  if (const std::int64_t length = length_of(c.self, c.work); Align == '^' && width > length && width % 2 > length % 2) {
    out.append(fill.as_text());
    --width;
  }
  append_padded(out, c.self.as_text(), fill.as_text(), Align, width);
  return string_like(c.self, out);
}

inline value zfill_method(const call& c) {
  const marked_text& text = c.self.as_text();
  const std::size_t sign = text.text().starts_with('-') || text.text().starts_with('+') ? 1 : 0;
  text_builder out(c.work);
  out.append(text, {0, sign});
  out.append_copies(marked_text::trusted("0"),
                    std::max<std::int64_t>(c.required(0).as_integer(), 0) - length_of(c.self, c.work));
  out.append(text, {sign, text.size()});
  return string_like(c.self, out);
}

inline value expandtabs_method(const call& c) {
  const marked_text& text = c.self.as_text();
  const std::int64_t stop = c.integer(0, 8);
  c.work.spend_lookups(text.size());
  text_builder out(c.work);
  std::int64_t column = 0;
  for_each_character(text.text(), [&](char32_t code, byte_range place) {
    if (code != '\t') {
      out.append(text, place);
    } else if (stop > 0) {
      out.append_copies(text.is_trusted(place) ? marked_text::trusted(" ") : marked_text::untrusted(" "),
                        stop - column % stop);
    }
    column = code == '\t' || code == '\n' || code == '\r' ? 0 : column + 1;
  });
  return string_like(c.self, out);
}

inline value join_method(const call& c) {
  text_builder out(c.work);
  bool first = true;
  for_each_item(c.required(0), c.work, [&](const value& item) {
    if (!std::exchange(first, false)) out.append(c.self.as_text());
    out.append(fit_for(c.self, item, c.work).as_text());
  });
  return string_like(c.self, out);
}

inline value code_of(const value& character, budget& work) {
  if (count_characters(character.as_string(), work) != 1) fail("maketrans needs single characters");
  return value::integer(first_character(character.as_string()).code).derived_from(character);
}

inline value maketrans_method(const call& c) {
  collection table;
  if (!c.bound[1]) {
    const collection& given = dict_contents(c.required(0));
    for (std::size_t i = 0; i < given.keys.size(); ++i) {
      const value& key = given.keys[i];
      set_entry(table, key.is_integral() ? key : code_of(key, c.work), given.items[i], c.work);
    }
    return dict_of(std::move(table));
  }
  const std::vector<value> from = characters_of(c.required(0), c.work);
  const std::vector<value> to = characters_of(c.required(1), c.work);
  if (from.size() != to.size()) fail("maketrans needs two strings of one length");
  for (std::size_t i = 0; i < from.size(); ++i)
    set_entry(table, code_of(from[i], c.work), code_of(to[i], c.work), c.work);
  for (const value& dropped : characters_of(c.optional(2, value::trusted("")), c.work)) {
    set_entry(table, code_of(dropped, c.work), value::none(), c.work);
  }
  return dict_of(std::move(table));
}

/// What stands for a character of a request is marked too, or a table could spell a control token with it.
inline value translate_method(const call& c) {
  const marked_text& text = c.self.as_text();
  text_builder out(c.work);
  for_each_character(text.text(), [&](char32_t code, byte_range place) {
    c.work.spend_steps();
    const value found = subscript(c.required(0), value::integer(code), c.context);
    if (found.is(kind::undefined)) return out.append(text, place);
    if (found.is(kind::none)) return;
    const marked_text other = found.is(kind::string) ? found.as_text() : character_of(found, false);
    out.append(text.is_trusted(place) ? other : marked_text::untrusted(other.text()));
  });
  return string_like(c.self, out);
}

inline value format_method(const call& c) {
  return brace_formatter(c.self, c.given.positional, named_arguments(c.given, c.work), c.context).run();
}

inline constexpr builtin layout_methods[] = {
    {"center", pad_method<'^'>, {"width", "fillchar"}},
    {"encode", [](const call&) -> value { lack("the method \"encode\""); }, {"*"}},
    {"expandtabs", expandtabs_method, {"tabsize"}},
    {"format", format_method, {"*"}},
    {"format_map", [](const call& c) { return brace_formatter(c.self, {}, c.required(0), c.context).run(); }, {"map"}},
    {"join", join_method, {"iterable"}},
    {"ljust", pad_method<'<'>, {"width", "fillchar"}},
    {"maketrans", maketrans_method, {"x", "y", "z"}},
    {"rjust", pad_method<'>'>, {"width", "fillchar"}},
    {"translate", translate_method, {"table"}},
    {"zfill", zfill_method, {"width"}},
};

}  // namespace moraine::detail::jinja
