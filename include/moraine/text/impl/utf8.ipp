#pragma once

#include <utf8proc.h>

#include <utility>

#include "moraine/text/utf8.hpp"

namespace moraine::detail {

// utf8proc_iterate neither tells an unfinished sequence from an invalid one nor gives the length of either.
utf8_character first_character(std::string_view bytes) {
  using enum utf8_character::status;
  const unsigned lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {lead, 1, valid};
  if (lead < 0xC2 || lead > 0xF4) return {replacement_character, 1, invalid};

  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7FU >> size);
  // The range of the second byte rules out overlong forms, surrogates and codes beyond U+10FFFF.
  unsigned least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (std::size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {replacement_character, i, unfinished};
    const unsigned next = static_cast<unsigned char>(bytes[i]);
    if (next < least || next > most) return {replacement_character, i, invalid};
    code = code << 6 | (next & 0x3F);
    least = 0x80;
    most = 0xBF;
  }
  return {code, size, valid};
}

void append_character(std::string& text, char32_t code) {
  utf8proc_uint8_t bytes[4];
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes);
  text.append(reinterpret_cast<const char*>(bytes), size);
}

std::string to_valid_utf8(std::string_view bytes) {
  utf8_stream stream;
  std::string text = stream.push(bytes);
  text += stream.finish();
  return text;
}

std::string utf8_stream::push(std::string_view bytes) {
  const std::string joined = std::exchange(unfinished_, {}).append(bytes);
  std::string text;
  for (std::string_view rest = joined; !rest.empty();) {
    const utf8_character next = first_character(rest);
    if (next.state == utf8_character::status::unfinished) {
      unfinished_ = rest;
    } else {
      append_character(text, next.code);
    }
    rest.remove_prefix(next.size);
  }
  return text;
}

std::string utf8_stream::finish() {
  std::string text;
  if (!unfinished_.empty()) append_character(text, replacement_character);
  unfinished_.clear();
  return text;
}

}  // namespace moraine::detail
