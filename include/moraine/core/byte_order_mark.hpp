// Editors on Windows put a byte order mark in front of UTF-8.
#pragma once

#include <string_view>

namespace moraine {

constexpr std::string_view without_bom(std::string_view text) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  return text.starts_with(mark) ? text.substr(mark.size()) : text;
}

}  // namespace moraine
