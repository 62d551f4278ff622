// Byte-pair merging inside one piece of text.
#pragma once

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <functional>
#include <limits>
#include <string_view>
#include <vector>

#include "moraine/core/base.hpp"

namespace moraine::detail {

inline constexpr token no_token = -1;

/// The merge rules, by token id.
class bpe_rules {
 public:
  struct merge {
    std::uint32_t rank = std::numeric_limits<std::uint32_t>::max();  // Lower ranks merge first.
    token result = no_token;
  };

  bpe_rules() { byte_tokens_.fill(no_token); }

  void reserve(std::size_t merges) { merges_.reserve(merges); }
  void add_byte(unsigned char byte, token id) { byte_tokens_[byte] = id; }

  /// Rules rank in the order in which they are added.
  void add_merge(token left, token right, token result) {
    merges_.try_emplace(key(left, right), merge{static_cast<std::uint32_t>(merges_.size()), result});
  }

  token byte_token(unsigned char byte) const { return byte_tokens_[byte]; }

  merge find(token left, token right) const {
    const auto found = merges_.find(key(left, right));
    return found == merges_.end() ? merge{} : found->second;
  }

 private:
  static std::uint64_t key(token left, token right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint64_t>(right);
  }

  std::array<token, 256> byte_tokens_;
  boost::unordered_flat_map<std::uint64_t, merge> merges_;
};

/// Merges a piece of n bytes in O(n log n). One instance serves one thread and keeps its buffers between pieces.
class bpe_merger {
 public:
  static constexpr std::size_t longest_piece = std::numeric_limits<std::int32_t>::max();

  explicit bpe_merger(const bpe_rules& rules) : rules_(rules) {}

  /// Appends the piece's tokens. Like the reference, it leaves out bytes for which the vocabulary has no token.
  void encode(std::string_view piece, std::vector<token>& out) {
    symbols_.clear();
    for (const char byte : piece) {
      const token id = rules_.byte_token(byte);
      if (id != no_token) symbols_.push_back({.id = id, .previous = count() - 1, .next = count() + 1, .with_next = {}});
    }
    for (std::int32_t i = 0; i < count(); ++i) offer(i);

    while (!queue_.empty()) {
      std::pop_heap(queue_.begin(), queue_.end(), std::greater{});
      const std::uint64_t best = queue_.back();
      queue_.pop_back();
      const auto position = static_cast<std::int32_t>(best);
      // An entry goes stale when either of its symbols merges with another first.
      if (symbols_[position].with_next.rank == best >> 32) merge_with_next(position);
    }
    for (std::int32_t i = 0; i < count(); i = symbols_[i].next) out.push_back(symbols_[i].id);
  }

 private:
  struct symbol {
    token id;
    std::int32_t previous;  // -1 at the start.
    std::int32_t next;      // count() at the end.
    bpe_rules::merge with_next;
  };

  std::int32_t count() const { return static_cast<std::int32_t>(symbols_.size()); }

  void offer(std::int32_t position) {
    symbol& left = symbols_[position];
    left.with_next = left.next < count() ? rules_.find(left.id, symbols_[left.next].id) : bpe_rules::merge{};
    if (left.with_next.result == no_token) return;
    queue_.push_back(std::uint64_t{left.with_next.rank} << 32 | static_cast<std::uint64_t>(position));
    std::push_heap(queue_.begin(), queue_.end(), std::greater{});
  }

  void merge_with_next(std::int32_t position) {
    symbol& left = symbols_[position];
    symbol& right = symbols_[left.next];
    left.id = left.with_next.result;
    left.next = right.next;
    right.with_next = {};
    if (left.next < count()) symbols_[left.next].previous = position;
    if (left.previous >= 0) offer(left.previous);
    offer(position);
  }

  const bpe_rules& rules_;
  std::vector<symbol> symbols_;       // A linked list over the piece's bytes.
  std::vector<std::uint64_t> queue_;  // A heap of rank << 32 | position: the best rule first, then the leftmost.
};

}  // namespace moraine::detail
