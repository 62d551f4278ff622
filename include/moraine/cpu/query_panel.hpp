// Attention for many queries that share their keys.
#pragma once

#include "moraine/cpu/float_tiles.hpp"

namespace moraine::detail::cpu {

/// A panel of queries on its way through the keys. Each query has a lane, so the softmax needs no step across lanes.
template <class Isa, int Rows, int LargestSize>
class query_panel {
  using tiles = float_tiles<Isa, Rows>;
  using floats = Isa::floats;
  using ints = Isa::ints;
  static constexpr int lanes = tiles::lanes, vectors = tiles::vectors;

 public:
  static constexpr int queries = tiles::panel, most_keys = 64;

  /// Every query is zero, and sees every key. `size` is a multiple of `Rows`.
  void start(int size) {
    size_ = size;
    memset(queries_, 0, size * sizeof queries_[0]);
    memset(sums_, 0, size * sizeof sums_[0]);
    for (int v = 0; v < vectors; ++v) {
      top_[v] = Isa::all(-__FLT_MAX__), total_[v] = floats{};
      first_[v] = ints{}, last_[v] = ints{} + __INT_MAX__;
    }
    common_first_ = 0, common_last_ = __INT_MAX__;
  }

  MORAINE_INLINE void set(int query, const float* values, float scale = 1) {
    for (int d = 0; d < size_; ++d) queries_[d][query] = scale * values[d];
  }

  /// The query sees only the keys from `first` up to and with `last`.
  MORAINE_INLINE void limit(int query, int first, int last) {
    first_[query / lanes][query % lanes] = first, last_[query / lanes][query % lanes] = last;
    common_first_ = greatest(common_first_, first), common_last_ = least(common_last_, last);
  }

  /// Both are (count, size), and start with key `first`.
  void meet(const float* keys, const float* values, int first, int count) {
    alignas(64) panel_row weights[most_keys];
    score(keys, count, weights);
    if (first < common_first_ || first + count - 1 > common_last_) hide(first, count, weights);
    floats kept[vectors];
    for (int v = 0; v < vectors; ++v) kept[v] = weigh(v, count, weights);
    add(values, count, weights, kept);
  }

  MORAINE_INLINE float top(int query) const { return top_[query / lanes][query % lanes]; }

  /// The sum of exp(score - top).
  MORAINE_INLINE float total(int query) const { return total_[query / lanes][query % lanes]; }

  MORAINE_INLINE void write(int query, float denominator, float* out) const {
    const float inverse = 1 / denominator;
    for (int d = 0; d < size_; ++d) out[d] = inverse * sums_[d][query];
  }

 private:
  using panel_row = float[queries];

  MORAINE_INLINE void score(const float* keys, int count, panel_row* scores) const {
    for (int key = 0; key < count; key += Rows) {
      const float* left[Rows];
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) left[r] = keys + least(key + r, count - 1) * size_;
      typename tiles::tile sums = {};
      tiles::accumulate(sums, left, 1, queries_[0], size_);
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        MORAINE_UNROLL
        for (int v = 0; v < vectors; ++v) store(&scores[key + r][v * lanes], sums[r][v]);
      }
    }
  }

  MORAINE_INLINE void hide(int first, int count, panel_row* scores) const {
    for (int key = 0; key < count; ++key) {
      for (int v = 0; v < vectors; ++v) {
        float* own = &scores[key][v * lanes];
        const ints seen = (first_[v] <= first + key) & (last_[v] >= first + key);
        store(own, seen != 0 ? load<Isa>(own) : Isa::all(-__builtin_inff()));
      }
    }
  }

  /// Turns one vector's scores into weights, and returns what the earlier weights have shrunk to.
  MORAINE_INLINE floats weigh(int v, int count, panel_row* scores) {
    floats top = top_[v], total{};
    for (int key = 0; key < count; ++key) top = greatest(top, load<Isa>(&scores[key][v * lanes]));
    for (int key = 0; key < count; ++key) {
      const floats weight = exp_of_negative<Isa>(load<Isa>(&scores[key][v * lanes]) - top);
      store(&scores[key][v * lanes], weight);
      total += weight;
    }
    const floats kept = exp_of_negative<Isa>(top_[v] - top);
    total_[v] = total_[v] * kept + total;
    top_[v] = top;
    return kept;
  }

  MORAINE_INLINE void add(const float* values, int count, const panel_row* weights, const floats (&kept)[vectors]) {
    for (int d = 0, size = size_; d < size; d += Rows) {
      const float* left[Rows];
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) left[r] = values + d + r;
      typename tiles::tile sums = {};
      tiles::accumulate(sums, left, size, weights[0], count);
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        MORAINE_UNROLL
        for (int v = 0; v < vectors; ++v) {
          float* to = &sums_[d + r][v * lanes];
          store(to, Isa::fma(load<Isa>(to), kept[v], sums[r][v]));
        }
      }
    }
  }

  alignas(64) panel_row queries_[LargestSize], sums_[LargestSize];
  floats top_[vectors], total_[vectors];
  ints first_[vectors], last_[vectors];
  int size_, common_first_, common_last_;
};

}  // namespace moraine::detail::cpu
