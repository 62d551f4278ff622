// Unpackers for the K formats, whose blocks of 256 weights have a multiplier for each group or half group.
#pragma once

#include "moraine/cpu/x86/plain_unpackers.hpp"

namespace moraine::detail::cpu {

/// The head of Q4_K and Q5_K.
struct k_block {
  const std::byte* block;
  quad_values scales, offsets;

  MORAINE_INLINE explicit k_block(const std::byte* start) : block(start) {
    const auto last = read<std::uint32_t>(block + 12);
    scales = to_quads(repeat_f16(block) * multipliers(read<std::uint32_t>(block + 4), last));
    offsets = to_quads(-repeat_f16(block + 2) * multipliers(read<std::uint32_t>(block + 8), last >> 4));
  }

  MORAINE_INLINE static __m256 multipliers(std::uint32_t first, std::uint32_t last) {
    const std::uint64_t second = byte_bits(last, 0, 4) | byte_bits(first, 6, 2) << 4;
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(second << 32 | byte_bits(first, 0, 6))));
  }
};

template <class Isa>
struct unpacker<Isa, format::q4_k> : k_block {
  using k_block::k_block;

  MORAINE_INLINE biased_codes<0, 15> codes(int g) const {
    return {byte_field(load_32(block + 16 + at(g / 2, 32)), g % 2 * 4, 4)};
  }
};

template <class Isa>
struct unpacker<Isa, format::q5_k> : k_block {
  using k_block::k_block;

  MORAINE_INLINE biased_codes<0, 31> codes(int g) const {
    return {byte_field(load_32(block + 48 + at(g / 2, 32)), g % 2 * 4, 4) | byte_field(load_32(block + 16), g, 1, 4)};
  }
};

/// `scale` times a signed byte for each half group of a block.
MORAINE_INLINE quad_values times_bytes(__m256 scale, __m128i bytes) {
  const __m128i halves = _mm_shuffle_epi8(bytes, _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15));
  return {scale * _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(halves)),
          scale * _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_unpackhi_epi64(halves, halves)))};
}

/// Group `g` of 64 bytes, each of which serves four groups.
MORAINE_INLINE __m256i two_bits(const std::byte* from, int g, int to = 0) {
  return byte_field(load_32(from + at(g / 4, 32)), g % 4 * 2, 2, to);
}

template <class Isa>
struct unpacker<Isa, format::q2_k> {
  const std::byte* block;
  quad_values scales, offsets;

  MORAINE_INLINE explicit unpacker(const std::byte* start) : block(start) {
    const __m128i both = load_16(block), nibble = _mm_set1_epi8(15);
    scales = times_bytes(repeat_f16(block + 80), both & nibble);
    offsets = times_bytes(-repeat_f16(block + 82), _mm_srli_epi16(both, 4) & nibble);
  }

  MORAINE_INLINE biased_codes<0, 3> codes(int g) const { return {two_bits(block + 16, g)}; }
};

template <class Isa>
struct unpacker<Isa, format::q3_k> {
  const std::byte* block;
  quad_values scales;

  MORAINE_INLINE explicit unpacker(const std::byte* start) : block(start) {
    const __m256i low = _mm256_srlv_epi64(repeat_8(block + 96), _mm256_setr_epi64x(0, 4, 0, 0));
    const __m256i high = _mm256_srlv_epi32(repeat_4(block + 104), _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0));
    const __m128i biased = _mm256_castsi256_si128(byte_field(low, 0, 4) | byte_field(high, 0, 2, 4));
    scales = times_bytes(repeat_f16(block + 108), _mm_sub_epi8(biased, _mm_set1_epi8(32)));
  }

  MORAINE_INLINE biased_codes<4, 7> codes(int g) const {
    return {two_bits(block + 32, g) | byte_field(load_32(block), g, 1, 2)};
  }
};

template <class Isa>
struct unpacker<Isa, format::q6_k> {
  const std::byte* block;
  quad_values scales;

  MORAINE_INLINE explicit unpacker(const std::byte* start)
      : block(start), scales(times_bytes(repeat_f16(start + 208), load_16(start + 192))) {}

  MORAINE_INLINE biased_codes<32, 63> codes(int g) const {
    return {byte_field(load_32(block + at(g / 4 * 2 + g % 2, 32)), g % 4 / 2 * 4, 4) | two_bits(block + 128, g, 4)};
  }
};

}  // namespace moraine::detail::cpu
