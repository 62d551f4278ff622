// Gets words past a template that would drop or refuse them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "moraine/text/marked_text.hpp"

namespace moraine::detail::syntax {

/// It goes before a word's last byte, so that the word sorts as before. Unicode keeps U+FDD0 for such uses.
inline constexpr std::string_view word_breaker = "\uFDD0hidden\uFDD0";

/// Each of the words must be ASCII.
inline marked_text hide_words(marked_text text, std::span<const std::string_view> words) {
  for (const std::string_view word : words) {
    const marked_text given = std::exchange(text, {});
    std::size_t done = 0;
    for (std::size_t at = 0; (at = given.text().find(word, at)) != std::string::npos; at += word.size()) {
      text.append(given, {std::exchange(done, at + word.size() - 1), at + word.size() - 1});
      text.append(word_breaker, true);
    }
    text.append(given, {done, given.size()});
  }
  return text;
}

inline std::string hide_words(std::string_view text, std::span<const std::string_view> words) {
  return hide_words(marked_text::untrusted(std::string(text)), words).text();
}

inline marked_text show_hidden_words(const marked_text& given) {
  marked_text text;
  std::size_t done = 0;
  for (std::size_t at = 0; (at = given.text().find(word_breaker, done)) != std::string::npos;) {
    text.append(given, {std::exchange(done, at + word_breaker.size()), at});
  }
  text.append(given, {done, given.size()});
  return text;
}

}  // namespace moraine::detail::syntax
