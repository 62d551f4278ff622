// IQ2's runs of 8 weights. They have only three magnitudes, so a nibble can pick each weight, sign included, from the
// bytes of two words. On the GPU that takes half the instructions of negating the entries of a codebook.
#pragma once

#include <bit>

#include "moraine/format/detail/codebooks.hpp"

namespace moraine::detail {

/// A word for each entry of `Book`, then one for each set of signs. Of seven signs, an eighth makes the number even.
template <class Book, int Signs>
struct iq2_runs {
  static constexpr int entries = sizeof(Book::table) / 8;
  static constexpr std::uint32_t positive = 0x2b1908, negative = 0xd5e7f8;  // 8, 25 and 43

  static constexpr auto table = [] {
    codebook_table<entries + (1 << Signs)> nibbles{};
    for (int i = 0; i < 8 * entries; ++i)
      nibbles.word[i / 8] |= bits(Book::table.word[i / 4], i % 4 * 8, 8) / 16 << (i % 8 * 4);
    for (unsigned signs = 0; signs < 1 << Signs; ++signs) {
      const unsigned all = Signs == 8 ? signs : signs | std::popcount(signs) << 7;
      for (int i = 0; i < 8; ++i) nibbles.word[entries + signs] |= bits(all, i, 1) << (4 * i + 2);
    }
    return nibbles;
  }();

  /// Sets weights [8 * run, 8 * run + 8). `book` is a copy of the table.
  MORAINE_INLINE static void set(code_group& out, int run, const std::uint32_t* book, std::uint32_t index,
                                 std::uint32_t signs) {
    const std::uint32_t nibbles = book[index] + book[entries + signs];
    out.codes[2 * run] = pick_bytes(positive, negative, nibbles);
    out.codes[2 * run + 1] = pick_bytes(positive, negative, nibbles >> 16);
  }
};

}  // namespace moraine::detail
