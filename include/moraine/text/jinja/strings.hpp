// The parts of Python's string operations. They count in characters, and each byte keeps its mark.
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

/// The text as a string that is markup if `model` is.
inline value string_like(const value& model, text_builder& text) {
  value result = value::string(text);
  result.markup = model.markup;
  return result;
}

inline value substring(const value& text, byte_range range, budget& work) {
  work.spend_steps(4);  // The size of an empty string.
  text_builder part(work);
  part.append(text.as_text(), range);
  return string_like(text, part);
}

/// Calls `visit(code, range)` for each character.
template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  for (std::size_t offset = 0; offset < text.size();) {
    const utf8_character next = first_character(text.substr(offset));
    visit(next.code, byte_range{offset, offset + next.size});
    offset += next.size;
  }
}

/// Pads `text` to `width` characters. `align` is one of < > ^, as in a format.
inline void append_padded(text_builder& out, const marked_text& text, const marked_text& fill, char align,
                          std::int64_t width) {
  const auto length = static_cast<std::int64_t>(width > 0 ? count_characters(text.text(), out.work()) : 0);
  const std::int64_t missing = std::max(width, length) - length;
  const std::int64_t before = align == '<' ? 0 : align == '>' ? missing : missing / 2;
  out.append_copies(fill, before);
  out.append(text);
  out.append_copies(fill, missing - before);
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

/// Copies `text`, but where `escape(code)` returns a string, writes that with the mark of the character it replaces.
template <class Escape>
void append_escaped(text_builder& out, const marked_text& text, Escape escape) {
  std::size_t copied = 0;
  for_each_character(text.text(), [&](char32_t code, byte_range character) {
    if (const std::optional<std::string> escaped = escape(code)) {
      out.work().spend_lookups(1);
      out.append(text, {copied, character.begin});
      out.append(*escaped, !text.is_trusted(character));
      copied = character.end;
    }
  });
  out.append(text, {copied, text.size()});
}

}  // namespace moraine::detail::jinja
