// The step of which large products of floats are made: a tile of results that stays in registers.
#pragma once

#include "moraine/cpu/vector_math.hpp"

namespace moraine::detail::cpu {

/// A tile is `Rows` rows of three vectors. A panel is (depth, panel): what is multiplied into one such row.
template <class Isa, int Rows>
struct float_tiles {
  using floats = Isa::floats;
  static constexpr int rows = Rows, lanes = Isa::lanes, vectors = 3, panel = vectors * lanes;
  using tile = floats[Rows][vectors];

  /// sums[r] += the sum over k below `depth` of left[r][k * stride] * right[k], where `right` is a panel.
  MORAINE_INLINE static void accumulate(tile& sums, const float* const (&left)[Rows], std::int64_t stride,
                                        const float* right, int depth) {
    for (std::int64_t k = 0; k < depth; ++k) {
      floats line[vectors];
      MORAINE_UNROLL
      for (int v = 0; v < vectors; ++v) line[v] = load<Isa>(right + k * panel + v * lanes);
      MORAINE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const floats factor = Isa::all(left[r][k * stride]);
        MORAINE_UNROLL
        for (int v = 0; v < vectors; ++v) sums[r][v] = Isa::fma(factor, line[v], sums[r][v]);
      }
    }
  }
};

}  // namespace moraine::detail::cpu
