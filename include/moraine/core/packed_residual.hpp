// The residual streams of a span on a GPU, in 16 bits a value.
#pragma once

#include <cmath>

#include "moraine/core/half.hpp"

namespace moraine::detail {

/// Four values of 14 bits that share the exponent of their largest. That is finer than F16 for the values that
/// count, and has the range of F32, which a real model's residual can need.
struct alignas(8) packed_quad {
  std::uint32_t words[2];  ///< Each has two values, raised by 2^13, below half of the exponent.

  MORAINE_INLINE static packed_quad of(const float (&x)[4]) {
    // The factor keeps the largest from being rounded up to the next power of two.
    const float most = fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3]))) * 1.0002F + 1e-30F;
    const std::uint32_t exponent = same_bits<std::uint32_t>(most) >> 23 & 255;
    const auto inverse_unit = same_bits<float>((266 - exponent) << 23);
    const auto code = [&](int i) { return same_bits<std::uint32_t>(fmaf(x[i], inverse_unit, origin)) & 0x3fff; };
    return {{code(0) | code(1) << 14 | exponent << 28, code(2) | code(3) << 14 | exponent >> 4 << 28}};
  }

  /// Infinity, and NaN in all four, stay not finite. Zeroed words are four zeros.
  MORAINE_INLINE void unpack(float (&x)[4]) const {
    const auto power = same_bits<float>((words[0] >> 28 | words[1] >> 28 << 4) << 23);
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      // As a float, 2^11 plus the code over 2^12.
      x[i] = (same_bits<float>((words[i / 2] >> i % 2 * 14 & 0x3fff) | 0x45000000) - 2050) * power;
    }
  }

 private:
  static constexpr float origin = 0x1p23F + 0x1p13F;
};

}  // namespace moraine::detail
