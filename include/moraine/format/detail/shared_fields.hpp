// Pieces of blocks that several formats have in common.
#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::detail {

MORAINE_INLINE float odd(std::uint32_t multiplier) { return static_cast<float>(2 * multiplier + 1); }

/// The head of Q4_K and Q5_K: an F16 scale, an F16 minimum, and two 6-bit multipliers for each group. Those of the
/// last four groups keep their top bits in the bytes of the first four.
template <byte_source Block>
MORAINE_INLINE code_group k_scales(const Block& block, int g) {
  const auto head = wide_field<0, 16>(block);
  const auto scales = g < 4 ? head[1] : byte_bits(head[3], 0, 4) | byte_bits(head[1], 6, 2) << 4;
  const auto minima = g < 4 ? head[2] : byte_bits(head[3], 4, 4) | byte_bits(head[2], 6, 2) << 4;
  return scaled_group(from_f16(head[0]) * bits(scales, g % 4 * 8, 6),
                      -from_f16(head[0] >> 16) * bits(minima, g % 4 * 8, 6));
}

MORAINE_INLINE code_group iq2_scales(float d, std::uint32_t multipliers) {
  return {{}, {d * odd(multipliers & 15) * 0.125F, d * odd(multipliers >> 4) * 0.125F}, {}};
}

MORAINE_INLINE packed_bytes<8> entry_of_8(const std::uint32_t* book, std::uint32_t index) {
#ifdef __CUDA_ARCH__
  return same_bits<packed_bytes<8>>(reinterpret_cast<const uint2*>(book)[index]);
#else
  return {book[2 * index], book[2 * index + 1]};
#endif
}

/// Sets weights [8 * run, 8 * run + 8) from their magnitudes and seven signs. The eighth makes their number even.
MORAINE_INLINE void set_signed_run(code_group& out, int run, packed_bytes<8> magnitudes, std::uint32_t seven_signs) {
  out.codes[2 * run] = negated(magnitudes[0], bit_masks(seven_signs));
  out.codes[2 * run + 1] =
      negated(magnitudes[1], top_masks(seven_signs * 0x01020408 + (count_bits(seven_signs) << 31)));
}

/// Sets the same weights to 8 * level + 1, or to 8 * level - 1 if `down`.
MORAINE_INLINE void set_shifted_run(code_group& out, int run, const std::uint32_t* book, std::uint32_t index,
                                    std::uint32_t down) {
  const auto entry = entry_of_8(book, index);
  out.codes[2 * run] = minus(entry[0], 8 + 2 * down);
  out.codes[2 * run + 1] = minus(entry[1], 8 + 2 * down);
}

MORAINE_INLINE constexpr packed_bytes<16> pack_levels(const int (&levels)[16]) {
  packed_bytes<16> packed{};
  MORAINE_UNROLL
  for (int i = 0; i < 16; ++i) packed.word[i / 4] |= static_cast<std::uint32_t>(levels[i] & 255) << (i % 4 * 8);
  return packed;
}

/// Twice the values of a 4-bit float (E2M1), plus `bias`.
MORAINE_INLINE constexpr packed_bytes<16> fp4_levels(int bias = 0) {
  int levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  MORAINE_UNROLL
  for (int& each : levels) each += bias;
  return pack_levels(levels);
}

/// Byte b of `nibbles` names the levels of weights b and b + 16. `levels` is a constant.
MORAINE_INLINE void set_levels(code_group& out, const packed_bytes<16>& nibbles, const packed_bytes<16>& levels) {
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) {
#ifdef __CUDA_ARCH__
    // Each half of the levels is looked up. Where it is not the one wanted, it yields the sign of some level.
    const std::uint32_t upper = nibbles[i] ^ 0x88888888, signs = 128 * each_byte;
    if ((levels[0] & levels[1] & ~levels[2] & ~levels[3] & signs) == signs) {
      // A nibble's top bit tells the sign, so the lookups can go without, and the unwanted one then adds nothing.
      const auto four = [&](int shift) {
        return pick_bytes(levels[0] & ~signs, levels[1] & ~signs, nibbles[i] >> shift) +
               pick_bytes(levels[2], levels[3], upper >> shift);
      };
      out.codes[i] = pick_bytes(four(0), four(16), 0x6420) | (upper << 4 & signs);
      out.codes[i + 4] = pick_bytes(four(0), four(16), 0x7531) | (upper & signs);
      continue;
    }
    const std::uint32_t which = 0x32103210 | ((nibbles[i] >> 1) & 0x44444444);
    const auto four = [&](int shift) {
      return pick_bytes(pick_bytes(levels[0], levels[1], nibbles[i] >> shift),
                        pick_bytes(levels[2], levels[3], upper >> shift), which >> shift);
    };
    out.codes[i] = pick_bytes(four(0), four(16), 0x6420);
    out.codes[i + 4] = pick_bytes(four(0), four(16), 0x7531);
#else
    const auto* level = reinterpret_cast<const unsigned char*>(&levels);
    MORAINE_UNROLL
    for (int j = 0; j < 8; ++j)
      out.codes[i + j % 2 * 4] |= std::uint32_t{level[bits(nibbles[i], 4 * j, 4)]} << (j / 2 * 8);
#endif
  }
}

}  // namespace moraine::detail
