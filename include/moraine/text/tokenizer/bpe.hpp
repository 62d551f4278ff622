// Pair merging inside one piece of text.
#pragma once

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "moraine/core/quote.hpp"
#include "moraine/text/tokenizer/vocabulary.hpp"

namespace moraine::detail {

/// The merge rules, by token id.
class bpe_rules {
 public:
  static constexpr std::uint32_t no_rank = std::numeric_limits<std::uint32_t>::max();

  struct merge {
    std::uint32_t rank = no_rank;  // Lower ranks merge first.
    token result = no_token;
  };

  /// Reads the file's list, in which rules rank by their order.
  bpe_rules(const gguf::metadata& meta, const vocabulary& tokens, vocabulary::speller spell) : made_(tokens.size()) {
    const auto merges = meta.get<std::vector<std::string>>("tokenizer.ggml.merges");
    merges_.reserve(merges.size());
    std::string joined;
    for (std::size_t rank = 0; rank < merges.size(); ++rank) {
      const std::string_view rule = merges[rank];
      const auto damaged = [&](std::string_view cause) {
        return damaged_file(message("entry ", rank, " of tokenizer.ggml.merges, ", quote(rule), ", ", cause));
      };
      const auto lookup = [&](std::string_view text) {
        const token id = tokens.find_ordinary(text);
        if (id == no_token && tokens.find(text) == no_token) throw damaged("needs a token that the vocabulary lacks");
        return id;
      };
      const std::size_t space = rule.find(' ', 1);
      if (space == std::string_view::npos) throw damaged("is not a pair");
      joined.clear();
      spell(joined, rule.substr(0, space));
      const std::size_t middle = joined.size();
      spell(joined, rule.substr(space + 1));

      const std::string_view both = joined;
      const token left = lookup(both.substr(0, middle));
      const token right = lookup(both.substr(middle));
      const token result = lookup(both);
      // A rule that involves a special token is left out, so that ordinary text can never merge into one.
      if (left == no_token || right == no_token || result == no_token) continue;
      merges_.try_emplace(key(left, right), merge{static_cast<std::uint32_t>(merges_.size()), result});
      made_[result] = true;
    }
  }

  /// Whether it is the result of a rule.
  bool make(token id) const { return made_[id]; }

  merge find(token left, token right) const {
    const auto found = merges_.find(key(left, right));
    return found == merges_.end() ? merge{} : found->second;
  }

 private:
  static std::uint64_t key(token left, token right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint64_t>(right);
  }

  boost::unordered_flat_map<std::uint64_t, merge> merges_;
  std::vector<bool> made_;
};

/// Merges n symbols in O(n log n) time and 5 n bytes. One instance serves one thread and keeps its buffers.
/// `Rules` has a `find` like that of `bpe_rules`. Of equal ranks, the leftmost merges first.
template <class Rules>
class bpe_merger {
 public:
  explicit bpe_merger(const Rules& rules) : rules_(rules) {}

  /// Merges the tokens from `first` on, in place.
  void merge(std::vector<token>& tokens, std::size_t first) {
    cells_ = std::span(tokens).subspan(first);
    if (cells_.size() < 2) return;
    if (!std::in_range<token>(cells_.size())) throw bad_request("prompt", "one word is longer than 2 GiB");
    ranks_.resize(cells_.size());
    for (std::size_t i = 0; i < cells_.size(); ++i) ranks_[i] = rule_at(i).rank;
    blocks_ = ceil_div(cells_.size(), block);
    best_.resize(2 * blocks_);
    for (std::size_t node = 2 * blocks_ - 1; node > 0; --node) refresh(node);

    while (best_[1] >> 32 != bpe_rules::no_rank) merge_with_next(static_cast<std::uint32_t>(best_[1]));
    std::size_t kept = 0;
    for (std::size_t i = 0; i < cells_.size();) cells_[kept++] = cells_[std::exchange(i, next(i))];
    tokens.resize(first + kept);
  }

 private:
  static constexpr std::size_t block = 16;

  std::size_t next(std::size_t start) const {
    return start + (start + 1 < cells_.size() && cells_[start + 1] < 0 ? -cells_[start + 1] : 1);
  }
  std::size_t previous(std::size_t start) const { return start - (cells_[start - 1] < 0 ? -cells_[start - 1] : 1); }

  bpe_rules::merge rule_at(std::size_t start) const {
    return next(start) < cells_.size() ? rules_.find(cells_[start], cells_[next(start)]) : bpe_rules::merge{};
  }

  void refresh(std::size_t node) {
    if (node < blocks_) {
      best_[node] = std::min(best_[2 * node], best_[2 * node + 1]);
      return;
    }
    const std::size_t first = (node - blocks_) * block, end = std::min(first + block, ranks_.size());
    std::uint64_t best = std::numeric_limits<std::uint64_t>::max();
    for (std::size_t i = first; i < end; ++i) best = std::min(best, std::uint64_t{ranks_[i]} << 32 | i);
    best_[node] = best;
  }

  void merge_with_next(std::size_t left) {
    const std::size_t right = next(left), end = next(right), before = left > 0 ? previous(left) : left;
    cells_[left] = rule_at(left).result;
    cells_[left + 1] = cells_[end - 1] = -static_cast<token>(end - left);
    ranks_[right] = bpe_rules::no_rank;
    ranks_[left] = rule_at(left).rank;
    ranks_[before] = rule_at(before).rank;
    std::size_t refreshed = 0;
    for (const std::size_t changed : {before, left, right}) {
      const std::size_t leaf = blocks_ + changed / block;
      if (std::exchange(refreshed, leaf) == leaf) continue;
      for (std::size_t node = leaf; node > 0; node /= 2) refresh(node);
    }
  }

  const Rules& rules_;
  /// A symbol's first cell has its token. If it has more, the second and the last hold minus their number.
  std::span<token> cells_;
  std::vector<std::uint32_t> ranks_;  // Of the rule that joins the symbol that starts there to the next.
  /// A binary tree of minima of rank << 32 | position, with a leaf for each block: the best rule, then the leftmost.
  std::vector<std::uint64_t> best_;
  std::size_t blocks_ = 0;
};

}  // namespace moraine::detail
