// Unpackers for the formats whose codes are bit fields. The headers in format/ say where each field lies.
#pragma once

#include "moraine/cpu/x86/unpacker.hpp"

namespace moraine::detail::cpu {

/// Bits [first, first + count) of each byte, moved to bit `to`.
MORAINE_INLINE __m256i byte_field(__m256i bytes, int first, int count, int to = 0) {
  const __m256i moved = first < to ? _mm256_slli_epi16(bytes, to - first) : _mm256_srli_epi16(bytes, first - to);
  return moved & _mm256_set1_epi8(static_cast<char>(((1 << count) - 1) << to));
}

/// The low nibbles of 16 bytes, then their high nibbles.
MORAINE_INLINE __m256i nibbles(const std::byte* from) {
  return _mm256_srlv_epi64(repeat_16(from), _mm256_setr_epi64x(0, 0, 4, 4)) & _mm256_set1_epi8(15);
}

MORAINE_INLINE signed_codes<> level_codes(const std::byte* from, const packed_bytes<16>& levels) {
  return {_mm256_shuffle_epi8(repeat_16(&levels), nibbles(from))};
}

inline constexpr packed_bytes<16> iq4_table = iq4_levels();

/// For blocks of one group: the first word of each of a quad's blocks, in both halves.
template <block_format Format>
MORAINE_INLINE __m256i leading_words(const std::byte* start) {
  __m256i words[quad];
  MORAINE_UNROLL
  for (int g = 0; g < quad; ++g) words[g] = repeat_4(start + at(g, Format::block_bytes));
  return _mm256_blend_epi32(_mm256_blend_epi32(words[0], words[1], 0xaa), _mm256_blend_epi32(words[2], words[3], 0xaa),
                            0xcc);
}

/// F16 number `Index` (0 or 1) of those words.
template <block_format Format, int Index>
MORAINE_INLINE quad_values leading_f16(const std::byte* start) {
  const __m128i words = _mm256_castsi256_si128(leading_words<Format>(start));
  return {_mm256_cvtph_ps(_mm_shuffle_epi8(words, _mm_set1_epi64x(0x0d0c090805040100 + Index * 0x0202020202020202)))};
}

template <block_format Format>
struct quad_of_blocks {
  const std::byte* start;
  quad_values scales;

  MORAINE_INLINE explicit quad_of_blocks(const std::byte* first)
      : start(first), scales(leading_f16<Format, 0>(first)) {}
  MORAINE_INLINE const std::byte* block(int g) const { return start + at(g, Format::block_bytes); }
};

template <class Isa>
struct unpacker<Isa, format::q8_0> : quad_of_blocks<format::q8_0> {
  using quad_of_blocks::quad_of_blocks;
  MORAINE_INLINE signed_codes<> codes(int g) const { return {load_32(block(g) + 2)}; }
};

template <class Isa>
struct unpacker<Isa, format::q4_0> : quad_of_blocks<format::q4_0> {
  using quad_of_blocks::quad_of_blocks;
  MORAINE_INLINE biased_codes<8, 15> codes(int g) const { return {nibbles(block(g) + 2)}; }
};

template <class Isa>
struct unpacker<Isa, format::q4_1> : quad_of_blocks<format::q4_1> {
  quad_values offsets;

  MORAINE_INLINE explicit unpacker(const std::byte* first)
      : quad_of_blocks(first), offsets(leading_f16<format::q4_1, 1>(first)) {}
  MORAINE_INLINE biased_codes<0, 15> codes(int g) const { return {nibbles(block(g) + 4)}; }
};

template <class Isa>
struct unpacker<Isa, format::iq4_nl> : quad_of_blocks<format::iq4_nl> {
  using quad_of_blocks::quad_of_blocks;
  MORAINE_INLINE signed_codes<> codes(int g) const { return level_codes(block(g) + 2, iq4_table); }
};

inline constexpr packed_bytes<16> fp4_table = fp4_levels(12);

MORAINE_INLINE biased_codes<12, 24> fp4_codes(__m256i fields) {
  return {_mm256_shuffle_epi8(repeat_16(&fp4_table), fields)};
}

template <class Isa>
struct unpacker<Isa, format::mxfp4> {
  const std::byte* start;
  quad_values scales;

  MORAINE_INLINE explicit unpacker(const std::byte* first) : start(first) {
    using ints = Isa::ints;
    const ints e = same_bits<ints>(leading_words<format::mxfp4>(first)) & 255;
    scales = {same_bits<__m256>(e < 2 ? (e + 1) << 21 : (e - 1) << 23)};
  }

  MORAINE_INLINE auto codes(int g) const { return fp4_codes(nibbles(start + at(g, format::mxfp4::block_bytes) + 1)); }
};

template <class Isa>
struct unpacker<Isa, format::nvfp4> {
  static constexpr int block_bytes = format::nvfp4::block_bytes;
  const std::byte* start;
  quad_values scales;

  MORAINE_INLINE explicit unpacker(const std::byte* first) : start(first) {
    const __m128i both = _mm256_castsi256_si128(_mm256_blend_epi32(repeat_4(first), repeat_4(first + block_bytes), 2));
    const __m128i bytes = _mm_shuffle_epi8(both, _mm_setr_epi8(0, -1, 2, -1, 4, -1, 6, -1, 1, -1, 3, -1, 5, -1, 7, -1));
    const __m128i seven_bits = _mm_set1_epi16(0x7f);
    const __m128i halves = _mm_slli_epi16(_mm_andnot_si128(_mm_cmpeq_epi16(bytes, seven_bits), bytes) & seven_bits, 7);
    scales = {_mm256_cvtph_ps(halves) * 128};
  }

  MORAINE_INLINE auto codes(int g) const {
    const std::byte* from = start + at(g / 2, block_bytes) + 4 + at(g % 2, 16);
    const __m256i twice = _mm256_blend_epi32(repeat_8(from), repeat_8(from + 8), 0xf0);
    return fp4_codes(_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 4, 0, 4)) & _mm256_set1_epi8(15));
  }
};

/// From 32 fifth bits, followed by the nibbles.
MORAINE_INLINE __m256i five_bit_codes(const std::byte* from) {
  const __m256i set = _mm256_cmpeq_epi8(spread_bits(read<std::uint32_t>(from)) & own_bits(), own_bits());
  return nibbles(from + 4) | (set & _mm256_set1_epi8(16));
}

template <class Isa>
struct unpacker<Isa, format::q5_0> : quad_of_blocks<format::q5_0> {
  using quad_of_blocks::quad_of_blocks;
  MORAINE_INLINE biased_codes<16, 31> codes(int g) const { return {five_bit_codes(block(g) + 2)}; }
};

template <class Isa>
struct unpacker<Isa, format::q5_1> : quad_of_blocks<format::q5_1> {
  quad_values offsets;

  MORAINE_INLINE explicit unpacker(const std::byte* first)
      : quad_of_blocks(first), offsets(leading_f16<format::q5_1, 1>(first)) {}
  MORAINE_INLINE biased_codes<0, 31> codes(int g) const { return {five_bit_codes(block(g) + 4)}; }
};

template <class Isa>
struct unpacker<Isa, format::q2_0> {
  static constexpr int block_bytes = format::q2_0::block_bytes;
  const std::byte* start;
  quad_values scales;

  MORAINE_INLINE explicit unpacker(const std::byte* first) : start(first) {
    const __m128i words = _mm256_castsi256_si128(_mm256_blend_epi32(repeat_4(first), repeat_4(first + block_bytes), 2));
    scales = {_mm256_cvtph_ps(_mm_shuffle_epi8(words, _mm_set1_epi64x(0x0504050401000100)))};
  }

  MORAINE_INLINE biased_codes<1, 3> codes(int g) const {
    // Each byte fills a word, whose upper half is shifted by a nibble. Even bytes then hold their code in bits 0 and
    // 1, and odd ones in bits 2 and 3, which one table serves.
    const __m256i bytes = repeat_8(start + at(g / 2, block_bytes) + 2 + g % 2 * 8);
    const __m256i spread =
        _mm256_shuffle_epi8(bytes, _mm256_setr_epi32(0, each_byte, 2 * each_byte, 3 * each_byte, 4 * each_byte,
                                                     5 * each_byte, 6 * each_byte, 7 * each_byte));
    const __m256i fields = _mm256_blend_epi16(spread, _mm256_srli_epi16(spread, 4), 0xaa) & _mm256_set1_epi16(0x0c03);
    return {_mm256_shuffle_epi8(_mm256_setr_epi8(0, 1, 2, 3, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0,  //
                                                 0, 1, 2, 3, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0),
                                fields)};
  }
};

template <class Isa>
struct unpacker<Isa, format::iq4_xs> {
  const std::byte* block;
  quad_values scales;

  MORAINE_INLINE explicit unpacker(const std::byte* start) : block(start) {
    using ints = Isa::ints;
    constexpr ints group{0, 1, 2, 3, 4, 5, 6, 7};
    const ints low = same_bits<ints>(repeat_4(block + 4)) >> (4 * group) & 15;
    const ints high = same_bits<ints>(repeat_4(block)) >> (16 + 2 * group) & 3;
    scales = to_quads(repeat_f16(block) * __builtin_convertvector((low | high << 4) - 32, __m256));
  }

  MORAINE_INLINE signed_codes<> codes(int g) const { return level_codes(block + 8 + at(g, 16), iq4_table); }
};

}  // namespace moraine::detail::cpu
