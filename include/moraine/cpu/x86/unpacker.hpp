// How the SIMD products read a format, and the unpacker for formats that have none of their own.
//
// An `unpacker<Isa, Format>` is made from a stretch of a row: a block of 256 weights, or else four groups (a quad).
// `codes(g)` yields a group in whichever of two forms is cheaper, and `scales` and `offsets` hold the rest.
#pragma once

#include "moraine/cpu/x86/policies.hpp"
#include "moraine/format/decode.hpp"

namespace moraine::detail::cpu {

/// Codes of either sign, up to a magnitude.
template <int Largest = 128>
struct signed_codes {
  static constexpr int bias = 0, largest = Largest, lowest = -Largest, highest = Largest < 127 ? Largest : 127;
  __m256i bytes;

  template <class Isa>
  MORAINE_INLINE __m256i as_signed() const {
    return bytes;
  }

  /// The sums of each four products with `in`, before any bias is taken off.
  template <class Isa>
  MORAINE_INLINE __m256i times(__m256i in) const {
    // The signs move to `in`, which is never -128. As an unsigned byte, the magnitude of -128 is right.
    return Isa::add_products(__m256i{}, _mm256_abs_epi8(bytes), _mm256_sign_epi8(in, bytes));
  }
};

/// Codes plus `Bias`, from 0 to `Largest`.
template <int Bias, int Largest>
struct biased_codes {
  static constexpr int bias = Bias, largest = Largest, lowest = -Bias, highest = Largest - Bias;
  __m256i bytes;

  template <class Isa>
  MORAINE_INLINE __m256i as_signed() const {
    return _mm256_sub_epi8(bytes, _mm256_set1_epi8(Bias));
  }

  template <class Isa>
  MORAINE_INLINE __m256i times(__m256i in) const {
    return Isa::add_products(__m256i{}, bytes, in);
  }
};

inline constexpr int quad = 4;

template <block_format Format>
inline constexpr int stretch_groups = Format::weights_per_block == 256 ? 2 * quad : quad;

template <block_format Format>
MORAINE_INLINE constexpr std::int64_t bytes_of_groups(int groups) {
  return row_bytes<Format>(groups * group_size);
}

/// A vector for each quad of a stretch: a number for the first half of each group, then for the second halves.
struct quad_values {
  __m256 of[2];

  MORAINE_INLINE const __m256& operator[](int index) const { return of[index]; }
};

/// From a number for each of eight groups' first halves, and the same for their second halves.
MORAINE_INLINE quad_values to_quads(__m256 first, __m256 second) {
  return {_mm256_permute2f128_ps(first, second, 0x20), _mm256_permute2f128_ps(first, second, 0x31)};
}

MORAINE_INLINE quad_values to_quads(__m256 whole) { return to_quads(whole, whole); }

/// The F16 number at `from`, in every lane.
MORAINE_INLINE __m256 repeat_f16(const std::byte* from) {
  return _mm256_cvtph_ps(_mm_set1_epi16(read<std::int16_t>(from)));
}

template <class Isa, block_format Format>
struct unpacker {
  __m256i bytes[stretch_groups<Format>];
  quad_values scales, offsets;

  explicit unpacker(const std::byte* start) {
    constexpr int groups_per_block = Format::weights_per_block / group_size;
    for (int g = 0; g < stretch_groups<Format>; ++g) {
      const adjacent_bytes<1> block{start + at(g / groups_per_block, Format::block_bytes)};
      const code_group group = Format::unpack(block, g % groups_per_block, host_codebook<Format>());
      memcpy(bytes + g, group.codes, sizeof group.codes);
      for (int half = 0; half < 2; ++half) {
        scales.of[g / quad][half * quad + g % quad] = group.scale[half];
        offsets.of[g / quad][half * quad + g % quad] = group.offset[half];
      }
    }
  }

  MORAINE_INLINE signed_codes<> codes(int g) const { return {bytes[g]}; }
};

}  // namespace moraine::detail::cpu
