// What the host looks up for each token: its embedding and its n-gram rows.
#pragma once

#include <array>
#include <span>

#include "moraine/format/decode.hpp"
#include "moraine/model/weights.hpp"

namespace moraine::detail {

/// The tokens before the next one, latest first.
class ngram_window {
 public:
  explicit ngram_window(token reset) : reset_(reset) { before_.fill(reset); }

  /// Writes the table row of each head for `next`, and moves on. The reset token hides what came before it.
  void advance(const ngram_config& c, token next, std::span<std::uint64_t> rows) {
    if (c.order == 0) return;
    std::uint64_t hash = static_cast<std::uint64_t>(next) * c.multipliers[0];
    for (int head = 0; head < c.heads(); ++head) {
      const int back = head / c.heads_per_order;
      if (head % c.heads_per_order == 0) hash ^= static_cast<std::uint64_t>(before_[back]) * c.multipliers[back + 1];
      rows[head] = c.head_offsets[head] + hash % c.head_rows[head];
    }
    pass(next);
  }

  void pass(token next) {
    std::shift_right(before_.begin(), before_.end(), 1);
    before_[0] = next;
    if (next == reset_) before_.fill(reset_);
  }

 private:
  token reset_;
  std::array<token, 7> before_{};
};

inline void decode_row(format_id format, const std::byte* table, std::int64_t row, std::span<float> out) {
  decode(format, table + row * info_of(format).row_bytes(std::ssize(out)), out);
}

}  // namespace moraine::detail
