// One group of 32 quantized weights, for 16 rows and 8 tokens, on int8 tensor cores.
#pragma once

#include "moraine/cuda/product.hpp"
#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/format/concepts.hpp"

namespace moraine::detail::cuda {

/// A row's terms are its scales, then its offsets. A token's are its scale, then its scaled sums of codes.
template <block_format Format>
struct code_product {
  static constexpr int parts = Format::halves_differ ? 2 : 1;
  static constexpr int row_terms = terms_of<Format>, token_terms = 1 + row_terms - parts;

  __device__ __forceinline__ static float term_of(const code_group& weights, int term) {
    return term < parts ? weights.scale[term] : weights.offset[term - parts];
  }

  __device__ __forceinline__ static float term_of(group_scale in, int term) {
    return term == 0 ? in.scale : in.scale * (parts == 2 ? in.sums[term - 1] : in.sums[0] + in.sums[1]);
  }

  /// `of_row(term, i)` and `of_token(term, i)` are about the first or the second of this thread's two.
  template <class OfRow, class OfToken>
  __device__ __forceinline__ static void add(float (&sums)[4], const std::uint32_t (&a)[4], const std::uint32_t* b,
                                             OfRow of_row, OfToken of_token) {
    // An integer sum that starts from these bits is, read as a float, 1.5 * 2^23 plus the sum. One FMA then both
    // converts and scales it, exactly, because a scale leaves two bits of its mantissa free.
    constexpr int integer_origin = 0x4b400000;
    constexpr float float_origin = 12582912;
    MORAINE_UNROLL
    for (int part = 0; part < parts; ++part) {
      int c[4] = {integer_origin, integer_origin, integer_origin, integer_origin};
      if constexpr (parts == 2) {
        ptx::mma_int8(c, a[2 * part], a[2 * part + 1], b[part]);
      } else {
        ptx::mma_int8(c, a, b[0], b[1]);
      }
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float scale = of_row(part, i / 2);
        sums[i] = fmaf(fmaf(__int_as_float(c[i]), scale, -float_origin * scale), of_token(0, i % 2), sums[i]);
        if constexpr (Format::has_offset)
          sums[i] = fmaf(of_row(parts + part, i / 2), of_token(1 + part, i % 2), sums[i]);
      }
    }
  }
};

}  // namespace moraine::detail::cuda
