// Python's string operations. They count in characters, and each byte keeps its mark.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "moraine/text/jinja/value.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::detail::jinja {

/// As `str.isspace`.
inline bool is_space(char32_t code) {
  return (code >= 0x09 && code <= 0x0D) || (code >= 0x1C && code <= 0x20) || code == 0x85 || code == 0xA0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 || code == 0x202F ||
         code == 0x205F || code == 0x3000;
}

/// The offset after the run of characters, starting at `offset`, for which `wanted(code, bytes)` holds.
template <class Wanted>
std::size_t skip_while(std::string_view text, std::size_t offset, Wanted wanted) {
  while (offset < text.size()) {
    const utf8_character next = first_character(text.substr(offset));
    if (!wanted(next.code, text.substr(offset, next.size))) break;
    offset += next.size;
  }
  return offset;
}

/// The offset of the run of such characters that ends the text.
template <class Wanted>
std::size_t skip_back_while(std::string_view text, Wanted wanted) {
  while (!text.empty()) {
    std::size_t start = text.size() - 1;
    while (start > 0 && text.size() - start < 4 && (text[start] & 0xC0) == 0x80) --start;
    const utf8_character last = first_character(text.substr(start));
    if (start + last.size != text.size() || !wanted(last.code, text.substr(start))) break;
    text = text.substr(0, start);
  }
  return text.size();
}

inline constexpr auto spaces = [](char32_t code, std::string_view) { return is_space(code); };

/// The offset that lies `count` characters after `offset`, or the end.
inline std::size_t skip_characters(std::string_view text, std::size_t offset, std::size_t count) {
  return skip_while(text, offset, [&](char32_t, std::string_view) { return count-- > 0; });
}

inline std::size_t count_characters(std::string_view text, budget& work) {
  work.spend_bytes(text.size());
  std::size_t count = 0;
  skip_while(text, 0, [&](char32_t, std::string_view) { return ++count > 0; });
  return count;
}

inline value substring(const value& text, byte_range range, budget& work) {
  work.spend_steps(4);  // The size of an empty string.
  text_builder part(work);
  part.append(text.as_text(), range);
  value result = value::string(part);
  result.markup = text.markup;
  return result;
}

inline std::vector<value> characters_of(const value& text, budget& work) {
  std::vector<value> characters;
  for (std::size_t begin = 0; begin < text.as_text().size();) {
    const std::size_t end = skip_characters(text.as_string(), begin, 1);
    characters.push_back(substring(text, {begin, end}, work));
    characters.back().markup = false;
    begin = end;
  }
  return characters;
}

enum class side { left, right, both };

/// Removes `characters`, or white space if that is none.
inline value strip(const value& subject, const value& characters, side which, budget& work) {
  const std::string_view text = subject.as_string();
  const std::string* listed = characters.is(kind::none) ? nullptr : &characters.as_string();
  const auto unwanted = [&](char32_t code, std::string_view bytes) {
    work.spend_bytes(listed ? listed->size() : 1);
    return listed ? listed->find(bytes) != std::string::npos : is_space(code);
  };
  const std::size_t end = which == side::left ? text.size() : skip_back_while(text, unwanted);
  const std::size_t begin = which == side::right ? 0 : skip_while(text.substr(0, end), 0, unwanted);
  return end - begin == text.size() ? subject : substring(subject, {begin, end}, work);
}

/// A negative `cuts` sets no limit, here and below.
inline value split_at_spaces(const value& subject, std::int64_t cuts, budget& work) {
  const std::string_view text = subject.as_string();
  work.spend_bytes(text.size());
  const auto in_word = [](char32_t code, std::string_view) { return !is_space(code); };
  std::vector<value> words;
  for (std::size_t begin = skip_while(text, 0, spaces); begin < text.size();) {
    const std::size_t end = std::ssize(words) == cuts ? text.size() : skip_while(text, begin, in_word);
    words.push_back(substring(subject, {begin, end}, work));
    begin = skip_while(text, end, spaces);
  }
  return value::sequence(kind::list, std::move(words));
}

/// The stretches of `text` around its first `cuts` separators. The empty separator lies around every character.
inline std::vector<byte_range> cut(std::string_view text, std::string_view separator, std::int64_t cuts, budget& work) {
  work.spend_search(text.size(), separator.size());
  std::vector<byte_range> parts;
  std::size_t begin = 0;
  std::size_t found = text.find(separator);
  while (found != std::string_view::npos && std::ssize(parts) != cuts) {
    work.spend_steps();
    parts.push_back({begin, found});
    begin = found + separator.size();
    if (begin == text.size()) break;
    found = separator.empty() ? skip_characters(text, begin, 1) : text.find(separator, begin);
  }
  parts.push_back({begin, text.size()});
  return parts;
}

inline value split(const value& subject, const value& separator, std::int64_t cuts, budget& work) {
  if (separator.is(kind::none)) return split_at_spaces(subject, cuts, work);
  if (separator.as_text().empty()) fail("split was given an empty separator");
  std::vector<value> parts;
  for (const byte_range part : cut(subject.as_string(), separator.as_string(), cuts, work)) {
    parts.push_back(substring(subject, part, work));
  }
  return value::sequence(kind::list, std::move(parts));
}

inline value replace(const marked_text& text, std::string_view from, const marked_text& to, std::int64_t count,
                     budget& work) {
  text_builder result(work);
  bool first = true;
  for (const byte_range part : cut(text.text(), from, count, work)) {
    if (!std::exchange(first, false)) result.append(to);
    result.append(text, part);
  }
  return value::string(result);
}

/// Copies `text`, but where `escape(code)` returns a string, writes that with the mark of the character it replaces.
template <class Escape>
void append_escaped(text_builder& out, const marked_text& text, Escape escape) {
  const std::string_view bytes = text.text();
  std::size_t copied = 0;
  for (std::size_t offset = 0; offset < bytes.size();) {
    const utf8_character next = first_character(bytes.substr(offset));
    const byte_range character{offset, offset + next.size};
    if (const std::optional<std::string> escaped = escape(next.code)) {
      out.append(text, {copied, character.begin});
      out.append(*escaped, !text.is_trusted(character));
      copied = character.end;
    }
    offset = character.end;
  }
  out.append(text, {copied, bytes.size()});
}

}  // namespace moraine::detail::jinja
