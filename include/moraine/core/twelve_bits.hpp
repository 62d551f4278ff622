// BF16 matrices in 12 bits a weight, for the hyper-connections, which are a quarter of the bytes that a step reads.
//
// A weight keeps its sign, its mantissa and four bits of exponent, counted down from the largest in its matrix. So
// those above 2^-14 of the largest stay as they are, and the rest move by at most 2^-22 of it.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "moraine/core/half.hpp"
#include "moraine/core/tensor.hpp"

namespace moraine::detail {

/// Eight neighbours in a row are a unit of three words. A tile is 8 rows of 4 units: two words of each unit, then the
/// third. The tiles of a band of 8 rows follow one another, and the matrix ends with its scale.
struct twelve_bits {
  static constexpr int height = 8, width = 32, tile_bytes = 384, third_words = 256;

  /// Each word has two weights in these bits. The fourth pair is spread over the rest.
  static constexpr std::uint32_t pair_bits = 0x87ff87ff, spare_bits = ~pair_bits;
  /// Read as BF16 and multiplied by this, a weight is below 2, in units of the scale.
  static constexpr float lift = 0x1p112F;

  MORAINE_INLINE static constexpr std::int64_t tile_at(int columns, int band, int tile) {
    return (at(band, columns / width) + tile) * tile_bytes;
  }
  static constexpr std::int64_t scale_at(int rows, int columns) { return tile_at(columns, rows / height, 0); }
  static constexpr std::int64_t bytes(int rows, int columns) { return scale_at(rows, columns) + sizeof(float); }

  static matrix_view view(const std::byte* data, int rows, int columns) {
    const auto* scale = reinterpret_cast<const float*>(data + scale_at(rows, columns));
    return {data, format_id::bf16, layout_id::twelve_bits, rows, columns, scale};
  }

  /// Weights 2i and 2i + 1 of a unit, as BF16 that has yet to be lifted.
  MORAINE_INLINE static constexpr std::uint32_t pair(const std::uint32_t* unit, int i) {
    if (i < 3) return unit[i] & pair_bits;
    return (unit[0] >> 4 & spare_bits >> 4) | (unit[1] >> 8 & spare_bits >> 8) |
           ((unit[2] << 4 | unit[2] >> 28) & 0x80078007);
  }

  /// `for_each(count, body)` calls `body` with each number below `count`, on any threads. The scale is infinite if a
  /// weight is not finite.
  template <class ForEach>
  static std::vector<std::byte> pack(std::span<const std::uint16_t> weights, int columns, ForEach for_each) {
    const auto rows = static_cast<int>(weights.size() / columns);
    std::int16_t most = 15 << 7;  // Four bits hold any lower exponent as it is.
    for (const std::uint16_t each : weights) most = std::max(most, static_cast<std::int16_t>(each & 0x7fff));
    std::vector<std::byte> out(bytes(rows, columns));
    for_each(rows / height, [&](int band) {
      pack_band(&weights[at(band * height, columns)], columns, most >> 7, &out[tile_at(columns, band, 0)]);
    });
    const float scale = from_bf16(most & 0x7f80);
    memcpy(&out[scale_at(rows, columns)], &scale, sizeof scale);
    return out;
  }

 private:
  /// `top` is the largest exponent.
  static void pack_band(const std::uint16_t* rows, int columns, int top, std::byte* out) {
    for (int tile = 0; tile < columns / width; ++tile, out += tile_bytes) {
      for (std::size_t place = 0; place < 32; ++place) {
        const std::uint16_t* eight = rows + place / 4 * columns + at(tile, width) + place % 4 * 8;
        const auto two = [&](int i) { return shortened(eight[i], top) | shortened(eight[i + 1], top) << 16; };
        const std::uint32_t last = two(6);
        const std::uint32_t unit[]{two(0) | (last << 4 & spare_bits), two(2) | (last << 8 & spare_bits),
                                   two(4) | ((last >> 4 | last << 28) & spare_bits)};
        memcpy(out + 8 * place, unit, 8);
        memcpy(out + third_words + 4 * place, unit + 2, 4);
      }
    }
  }

  static std::uint32_t shortened(std::uint32_t bits, int top) {
    const int exponent = static_cast<int>(bits >> 7 & 255), lowered = top - 15;
    if (exponent > lowered) return bits - (lowered << 7);
    const int shift = std::min(lowered + 1 - std::max(exponent, 1), 9);
    const std::uint32_t digits = (bits & 127) | (exponent > 0 ? 128 : 0);
    return (bits & 0x8000) | (2 * digits + (1 << shift)) >> (shift + 1);
  }
};

}  // namespace moraine::detail
