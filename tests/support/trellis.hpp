// Gyro's types as their specification defines them, bit by bit.
#pragma once

#include <cmath>
#include <span>

#include "moraine/format/decode.hpp"

namespace moraine::test {

/// Of step `t` of a block.
inline std::uint32_t trellis_state(const format_info& format, const std::byte* block, int t) {
  const int steps = format.block_bytes > 34 ? 64 : 32, ring = 8 * (format.block_bytes - 2), step_bits = ring / steps;
  const auto byte = [&](int i) { return std::to_integer<std::uint32_t>(block[2 + i]); };
  if (format.id == format_id::tq2_t) return (256 * byte((t + 31) % 32) + byte(t)) % 32768;
  std::uint32_t state = 0;
  for (int b = 0; b < 15; ++b) {
    const int bit = ((steps - 1 - t) * step_bits + b) % ring;
    state |= (byte(bit / 8) >> (bit % 8) & 1) << b;
  }
  return state;
}

/// With `rounded`, the codebook has multiples of 1/32, as it has for products.
inline void decode_trellis(const format_info& format, const std::byte* block, std::span<float> out, bool rounded) {
  const int step_weights = format.block_bytes > 34 ? 2 : 4;
  for (; !out.empty(); out = out.subspan(128), block += format.block_bytes) {
    const float scale = detail::from_f16(detail::load_bytes<2>(block)[0]);
    std::uint32_t hash = 0;
    for (int j = 0; j < 128; ++j) {
      if (j % step_weights == 0) hash = trellis_state(format, block, j / step_weights) * 0x9e3779b1;
      const std::uint32_t entry = j % step_weights < 2 ? hash >> 21 : hash >> 10 & 2047;
      const float point = detail::from_f16(detail::trellis_points[2 * entry + j % 2]);
      out[j] = scale * (rounded ? std::copysign(std::ceil(32 * std::abs(point) - 0.5F), point) / 32 : point);
    }
  }
}

/// The weights that products multiply by.
inline void decode_for_products(format_id id, const std::byte* blocks, std::span<float> out) {
  is_trellis(id) ? decode_trellis(info_of(id), blocks, out, true) : decode(id, blocks, out);
}

}  // namespace moraine::test
