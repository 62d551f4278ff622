// Guesses that a text goes on as it did where its last tokens came before.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "moraine/core/base.hpp"

namespace moraine::detail {

class prompt_lookup {
 public:
  static constexpr int least_match = 3, longest_match = 32;

  struct match {
    int next = 0;    ///< The place of the token that followed.
    int length = 0;  ///< 0 if there is none.
  };

  /// The longest among the latest matches. `text` must begin with that of the last call.
  match find(std::span<const token> text) {
    const int size = static_cast<int>(text.size());
    if (size <= least_match) return {};
    latest_.resize(std::size_t{1} << hash_bits);
    for (int end = static_cast<int>(earlier_.size()); end < size; ++end)
      earlier_.push_back(end < least_match ? 0 : std::exchange(latest_[hash(text, end)], end));

    match best;
    for (int end = latest_[hash(text, size)], tried = 0; end > 0 && tried < most_tried; end = earlier_[end], ++tried) {
      int length = 0;
      while (length < std::min(end, longest_match) && text[end - 1 - length] == text[size - 1 - length]) ++length;
      if (length >= least_match && length > best.length) best = {end, length};
    }
    return best;
  }

 private:
  static constexpr int hash_bits = 15, most_tried = 32;

  static std::size_t hash(std::span<const token> text, int end) {
    std::uint64_t mixed = 0;
    for (const token id : text.subspan(end - least_match, least_match)) mixed = (mixed + id + 1) * 0x9e3779b97f4a7c15;
    return mixed >> (64 - hash_bits);
  }

  std::vector<int> latest_;   ///< For each hash, the last place that tokens with it end before.
  std::vector<int> earlier_;  ///< For each place, the one before it with the same hash.
};

}  // namespace moraine::detail
