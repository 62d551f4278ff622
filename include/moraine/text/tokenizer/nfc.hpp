// Unicode normalization form C.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/text/utf8.hpp"

namespace moraine::detail {

/// `text` must be valid UTF-8. This is `utf8proc_NFC` with another sort: its own is quadratic in a run of marks.
inline std::string to_nfc(std::string_view text) {
  // Nothing below U+0300, whose first byte is 0xCC, changes or combines with what precedes it.
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0xCC; })) return std::string(text);

  constexpr auto options = static_cast<utf8proc_option_t>(+UTF8PROC_STABLE | +UTF8PROC_COMPOSE);
  std::vector<utf8proc_int32_t> codes;
  while (!text.empty()) {
    const utf8_character next = first_character(text);
    std::array<utf8proc_int32_t, 4> parts{};  // Unicode's longest canonical decomposition.
    const auto count =
        utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code), parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(next.size);
  }

  const auto rank = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto starter = std::find_if(marks, codes.end(), [&](auto code) { return rank(code) == 0; });
    if (starter - marks > 1) std::stable_sort(marks, starter, [&](auto a, auto b) { return rank(a) < rank(b); });
    marks = starter == codes.end() ? starter : starter + 1;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));

  std::string normal;
  for (const utf8proc_int32_t code : codes) append_character(normal, static_cast<char32_t>(code));
  return normal;
}

}  // namespace moraine::detail
