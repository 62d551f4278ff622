// What the backend's operations share: cutting work into pieces for the pool, and writing activations.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "moraine/core/error.hpp"
#include "moraine/cpu/backend.hpp"
#include "moraine/cpu/kernel_table.hpp"

namespace moraine::detail::cpu {

/// Calls `body(index)` for each index below `count`, where a call handles about `cost` floats. Pieces take a few
/// microseconds, so small jobs stay on the calling thread.
template <class Body>
void for_each_item(worker_pool& pool, std::int64_t count, std::int64_t cost, Body body) {
  constexpr std::int64_t piece_cost = 8192, max_pieces = 1024;
  const std::int64_t step = std::max(ceil_div(piece_cost, cost + 1), ceil_div(count, max_pieces));
  pool.for_each(static_cast<int>(ceil_div(count, step)), [&](int piece) {
    for (std::int64_t index = piece * step; index < std::min(count, (piece + 1) * step); ++index) body(index);
  });
}

/// The floats that an operation holds on its stack at a time.
inline constexpr int strip = 256;

/// Calls `body(row, first column, columns)` for each strip of a matrix, where an element costs `cost` floats.
template <class Body>
void for_each_strip(worker_pool& pool, int rows, int columns, int cost, Body body) {
  const int strips = ceil_div(columns, strip);
  for_each_item(pool, at(rows, strips), at(std::min(strip, columns), cost), [&](std::int64_t index) {
    const int column = static_cast<int>(index % strips) * strip;
    body(static_cast<int>(index / strips), column, std::min(strip, columns - column));
  });
}

/// The fewest heads that make up whole groups of activations.
constexpr int heads_per_group(int size) { return group_size / std::gcd(size, group_size); }

/// The floats in those heads, at most.
inline constexpr int max_grouped_floats = heads_per_group(head_step) * op::max_head_size;

inline void check_head_size(int size, int most = op::max_head_size) {
  if (size % head_step != 0 || size > most)
    throw unsupported(message("a head of size ", size, " is not a multiple of ", head_step, " up to ", most));
}

/// The sum of term(i) for i below `count`, in an order that the compiler can vectorize.
template <class Term>
float sum_of(int count, Term term) {
  constexpr int chains = 16;
  float totals[chains] = {};
  int i = 0;
  for (; i + chains <= count; i += chains) {
    for (int j = 0; j < chains; ++j) totals[j] += term(i + j);
  }
  for (; i < count; ++i) totals[0] += term(i);
  return std::accumulate(totals, totals + chains, 0.F);
}

inline float sum_of_squares(const float* x, int count) {
  return sum_of(count, [x](int i) { return x[i] * x[i]; });
}

inline float inverse_rms(const float* x, int count, float epsilon) {
  return 1 / std::sqrt(sum_of_squares(x, count) / count + epsilon);
}

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

/// The rows of a batch, and the `depth` rows that preceded each run.
struct rows_with_history {
  const batch_view& batch;
  const float* in;
  const state_view& history;
  int channels, depth;

  /// The row `back` tokens before `row` in its sequence.
  const float* before(int row, int back) const {
    const row_info& info = batch.info[row];
    if (back <= info.offset) return in + at(row - back, channels);
    return history.of(info.sequence) + at(depth + info.offset - back, channels);
  }
};

}  // namespace moraine::detail::cpu
