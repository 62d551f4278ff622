// The string methods that look for a part, or cut the string at one.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "moraine/text/jinja/builtins/collection_methods.hpp"
#include "moraine/text/jinja/splitting.hpp"

namespace moraine::detail::jinja {

/// The bytes between the arguments `start` and `end`, which follow the first. Nothing if they are in the wrong order.
inline std::optional<byte_range> searched_range(const call& c) {
  const std::string_view text = c.self.as_string();
  const value start = c.optional(1);
  const value end = c.optional(2);
  if (start.is(kind::none) && end.is(kind::none)) return byte_range{0, text.size()};
  const std::int64_t length = length_of(c.self, c.work);
  const std::int64_t first = start.is(kind::none) ? 0 : start.as_integer();
  const std::int64_t from = clamped_index(first, length);
  const std::int64_t to = end.is(kind::none) ? length : clamped_index(end.as_integer(), length);
  if (first > length || from > to) return std::nullopt;
  const std::size_t begin = skip_characters(text, 0, from);
  return byte_range{begin, skip_characters(text, begin, to - from)};
}

inline std::string_view bytes_in(const value& text, byte_range range) {
  return std::string_view(text.as_string()).substr(range.begin, range.end - range.begin);
}

inline std::size_t find_from(side from, std::string_view text, std::string_view pattern, budget& work) {
  if (from == side::right) return find_last(text, pattern, work);
  work.spend_search(text.size(), pattern.size());
  return text.find(pattern);
}

template <side From, bool Required>
value find_text(const call& c) {
  const std::string& pattern = c.required(0).as_string();
  const std::optional<byte_range> range = searched_range(c);
  const std::size_t found = range ? find_from(From, bytes_in(c.self, *range), pattern, c.work) : pattern.npos;
  if (found == pattern.npos && Required) fail(c.name, " did not find its text");
  if (found == pattern.npos) return value::integer(-1);
  return value::integer(std::int64_t(count_characters(bytes_in(c.self, {0, range->begin + found}), c.work)));
}

inline value count_text(const call& c) {
  const std::string& pattern = c.required(0).as_string();
  const std::optional<byte_range> range = searched_range(c);
  return value::integer(range ? std::ssize(cut(bytes_in(c.self, *range), pattern, -1, c.work)) - 1 : 0);
}

inline bool has_affix(side which, std::string_view text, std::string_view affix, budget& work) {
  work.spend_bytes(affix.size());
  return which == side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <side Side>
value affix_method(const call& c) {
  const value& given = c.required(0);
  const std::optional<byte_range> range = searched_range(c);
  for (const value& affix : given.is(kind::tuple) ? items_of(given, c.work) : std::vector{given}) {
    const std::string& wanted = affix.as_string();
    if (range && has_affix(Side, bytes_in(c.self, *range), wanted, c.work)) return value::boolean(true);
  }
  return value::boolean(false);
}

template <side Side>
value remove_affix(const call& c) {
  const std::string& affix = c.required(0).as_string();
  if (!has_affix(Side, c.self.as_string(), affix, c.work)) return c.self;
  const std::size_t begin = Side == side::left ? affix.size() : 0;
  return substring(c.self, {begin, begin + c.self.as_text().size() - affix.size()}, c.work);
}

template <side Side>
value strip_method(const call& c) {
  return strip(c.self, c.optional(0), Side, c.work);
}

inline const std::string& separator_of(const call& c) {
  if (c.required(0).as_text().empty()) fail(c.name, " was given an empty separator");
  return c.required(0).as_string();
}

template <side From>
value split_method(const call& c) {
  const std::string& text = c.self.as_string();
  const std::int64_t cuts = c.integer(1, -1);
  if (c.optional(0).is(kind::none)) return list_of_parts(c.self, cut_at_spaces(text, cuts, From, c.work), c.work);
  return list_of_parts(c.self, (From == side::left ? cut : cut_from_end)(text, separator_of(c), cuts, c.work), c.work);
}

inline value splitlines_method(const call& c) {
  return list_of_parts(c.self, cut_lines(c.self.as_string(), c.flag(0), c.work), c.work);
}

template <side From>
value partition_method(const call& c) {
  const std::string& text = c.self.as_string();
  const std::size_t found = find_from(From, text, separator_of(c), c.work);
  const std::size_t begin = found != text.npos ? found : From == side::left ? text.size() : 0;
  const std::size_t end = begin + (found != text.npos ? separator_of(c).size() : 0);
  return value::tuple({substring(c.self, {0, begin}, c.work), substring(c.self, {begin, end}, c.work),
                       substring(c.self, {end, text.size()}, c.work)});
}

inline value replace_method(const call& c) {
  return replace(c.self, c.required(0).as_string(), fit_for(c.self, c.required(1), c.work).as_text(), c.integer(2, -1),
                 c.work);
}

inline constexpr builtin search_methods[] = {
    {"count", count_text, {"sub", "start", "end"}},
    {"endswith", affix_method<side::right>, {"suffix", "start", "end"}},
    {"find", find_text<side::left, false>, {"sub", "start", "end"}},
    {"index", find_text<side::left, true>, {"sub", "start", "end"}},
    {"lstrip", strip_method<side::left>, {"chars"}},
    {"partition", partition_method<side::left>, {"sep"}},
    {"removeprefix", remove_affix<side::left>, {"prefix"}},
    {"removesuffix", remove_affix<side::right>, {"suffix"}},
    {"replace", replace_method, {"old", "new", "count"}},
    {"rfind", find_text<side::right, false>, {"sub", "start", "end"}},
    {"rindex", find_text<side::right, true>, {"sub", "start", "end"}},
    {"rpartition", partition_method<side::right>, {"sep"}},
    {"rsplit", split_method<side::right>, {"sep", "maxsplit"}},
    {"rstrip", strip_method<side::right>, {"chars"}},
    {"split", split_method<side::left>, {"sep", "maxsplit"}},
    {"splitlines", splitlines_method, {"keepends"}},
    {"startswith", affix_method<side::left>, {"prefix", "start", "end"}},
    {"strip", strip_method<side::both>, {"chars"}},
};

}  // namespace moraine::detail::jinja
