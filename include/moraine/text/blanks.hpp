// White space around the tags of an answer.
#pragma once

#include <algorithm>
#include <string_view>

namespace moraine::detail {

inline constexpr std::string_view blanks = " \t\r\n";

inline bool is_blank(char byte) { return blanks.find(byte) != std::string_view::npos; }

inline std::size_t leading_blanks(std::string_view text) {
  return std::min(text.find_first_not_of(blanks), text.size());
}

inline std::string_view without_trailing_blanks(std::string_view text) {
  const std::size_t last = text.find_last_not_of(blanks);
  return text.substr(0, last == std::string_view::npos ? 0 : last + 1);
}

}  // namespace moraine::detail
