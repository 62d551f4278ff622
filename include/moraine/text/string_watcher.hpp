// Finds the first of several strings in text that arrives in pieces.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::detail {

/// Passes text on until one of its strings is complete, holding back only what may yet become one.
/// The match that ends first wins, and of those the longest. Time is linear in the text for each string.
class string_watcher {
 public:
  /// Empty strings are ignored.
  explicit string_watcher(std::vector<std::string> strings);

  /// Appends to `out` the text that is known to precede any match. Returns the part of `text` after the match.
  std::string_view push(std::string_view text, std::string& out);

  /// Appends to `out` what was held back.
  void finish(std::string& out);

  std::optional<std::string_view> found() const;

 private:
  struct pattern {
    std::string text;
    std::vector<std::size_t> border;  // Knuth-Morris-Pratt: the longest proper border of text[0..i].
    std::size_t matched = 0;

    std::size_t advance(std::size_t length, char next) const;
  };

  std::vector<pattern> patterns_;
  std::string held_;
  std::optional<std::size_t> found_;
};

}  // namespace moraine::detail
