// Products of many tokens on a GPU, with no scale in their inner loop.
//
// Each run of 32 columns is turned by a Hadamard matrix H, in weights and inputs alike. That leaves their product as
// it is, but for a factor of 32, and spreads outliers. Whole rows are then rounded to int8, so that one kernel serves
// every format.
#pragma once

#include "moraine/core/ops.hpp"

namespace moraine::detail::op {

/// H is Sylvester's matrix, after these pairs of columns have changed sign. Otherwise a run's mean would all go to its
/// first value.
MORAINE_INLINE constexpr bool negates_pair(int pair) { return ((pair & pair >> 1) ^ (pair >> 2 & pair >> 3)) % 2 == 1; }

/// Turned weights, `offset` bytes into a buffer: the scale of each row, its bias if they are `biased`, then the codes
/// in the order of their use.
struct plain_matrix {
  static constexpr int band = 128, step = 64;  ///< The codes lie in pieces of so many rows and columns.
  static constexpr int most_columns = 32768;

  int rows = 0, columns = 0;
  std::int64_t offset = 0;
  bool biased = false;

  MORAINE_INLINE constexpr int held_rows() const { return round_up(rows, band); }
  MORAINE_INLINE constexpr std::int64_t bias_offset() const { return offset + held_rows() * sizeof(float); }
  MORAINE_INLINE constexpr std::int64_t codes_offset() const {
    return bias_offset() + (biased ? held_rows() * sizeof(float) : 0);
  }
  MORAINE_INLINE constexpr std::int64_t end() const { return codes_offset() + at(held_rows(), turned_width(columns)); }
};

/// Makes the turned form of `rows` from their BF16 form, as every writer of activations does.
struct turn {
  activations rows;
};

/// Turns and rounds `count` matrices. Row r of each becomes row first_row + r * row_step of its `plain_matrix`.
struct rewrite {
  matrix_view weights;
  const expert_tile* experts;  // (count). Unless null, matrix i lies `offset` bytes into the expert of the ith.
  std::int64_t offset;
  int count;
  std::byte* out;  // (count, stride)
  std::int64_t stride;
  plain_matrix as;
  int first_row = 0, row_step = 1;
  bool fine = false;     // The next row gets what the rounding has left.
  expert_terms terms{};  // Of each expert. A bias needs `as.biased`.
};

/// Decodes a matrix, with its scale, to rows of BF16, for the kernels that take no other weights.
struct widen {
  matrix_view weights;
  std::uint16_t* out;  // (weights.rows, weights.columns)
};

/// For each pair p of each tile: out[p] = scale * (weights . in[row_of[p]] + bias), in one of three forms.
/// A tile's `expert` is a buffer that `rewrite` has filled. Without `work.tiles`, all rows of `in` meet `dense`.
struct plain_linear {
  static constexpr int chunk = 128;

  tile_list work;
  const std::byte* dense = nullptr;
  plain_matrix weights;
  activations in;
  float* values = nullptr;        // (pairs, weights.rows)
  std::uint16_t* bf16 = nullptr;  // The same, for a multiple of 8 rows.
  activations hidden{};           // (pairs, weights.rows / 2): `form` of rows 2i and 2i + 1. Only BF16 and turned.
  activation form{};
  const float* bias = nullptr;  // (weights.rows). Biased weights bring their own.
  float scale = 1;
  bool fine = false;  // As it was rewritten: `values`, `bf16` and `bias` then have one entry for each two rows.
};

}  // namespace moraine::detail::op
