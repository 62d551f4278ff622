// Unpackers for the IQ2 and IQ3 formats. Indices, signs and scales are worked out for a whole block at once; a group
// then costs only its table lookups. Those are loads and blends, as gathers are slow on AMD and on patched Intel CPUs.
#pragma once

#include "moraine/cpu/x86/unpacker.hpp"

namespace moraine::detail::cpu {

/// Makes the compiler read parts of `value` back with loads, which are cheaper than extracting them from a vector.
template <class T>
MORAINE_INLINE void keep_in_memory(T& value) {
  asm("" : "+m"(value));
}

/// Number `i` of an array. Four bytes are loaded at a time, as loads are scarcer here than shifts.
template <class Index>
MORAINE_INLINE std::int64_t index_at(const void* indices, int i) {
  constexpr int per_word = 4 / sizeof(Index);
  const auto word = read<std::uint32_t>(static_cast<const char*>(indices) + at(i / per_word, 4));
  return static_cast<Index>(word >> (i % per_word * 8 * sizeof(Index)));
}

/// From vectors that each repeat 8 bytes.
MORAINE_INLINE __m256i join_runs(const __m256i (&runs)[4]) {
  return _mm256_blend_epi32(_mm256_blend_epi32(runs[0], runs[1], 0xcc), _mm256_blend_epi32(runs[2], runs[3], 0xcc),
                            0xf0);
}

/// The four runs of 8 magnitudes that the `Index` numbers at `indices` name.
template <block_format Format, class Index>
MORAINE_INLINE __m256i runs_of_8(const void* indices) {
  __m256i runs[4];
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) runs[i] = repeat_8(host_codebook<Format>() + 2 * index_at<Index>(indices, i));
  return join_runs(runs);
}

/// The same for eight runs of 4.
template <block_format Format, class Index>
MORAINE_INLINE __m256i runs_of_4(const void* indices) {
  const std::uint32_t* book = host_codebook<Format>();
  __m256i pairs[4];
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    pairs[i] = _mm256_blend_epi32(repeat_4(book + index_at<Index>(indices, 2 * i)),
                                  repeat_4(book + index_at<Index>(indices, 2 * i + 1)), 0xaa);
  }
  return join_runs(pairs);
}

/// 16 indices, from their low bytes and from `Bits` high bits apiece. Reads four bytes at `high`.
template <std::uint16_t Bits>
MORAINE_INLINE __m256i wide_indices(const std::byte* low, const std::byte* high) {
  using shorts = std::uint16_t __attribute__((vector_size(32)));
  constexpr shorts lane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const shorts own_byte = lane * Bits / 8 | 0x8000, to_bit_8 = (shorts{} + 256) >> (lane * Bits % 8);
  const auto bytes = same_bits<shorts>(_mm256_shuffle_epi8(repeat_4(high), same_bits<__m256i>(own_byte)));
  return _mm256_cvtepu8_epi16(load_16(low)) |
         same_bits<__m256i>(bytes * to_bit_8 & std::uint16_t{((1 << Bits) - 1) << 8});
}

/// The signs of a block whose runs store seven each: the eighth makes their number even.
struct completed_signs {
  std::uint32_t of[8];

  MORAINE_INLINE void set_from_bytes(__m256i sevens) {
    constexpr std::int64_t parities = 0x8000008000808000;  // Of 0 to 7, in the top bit of a byte.
    constexpr std::int64_t flipped = parities ^ 0x8080808080808080;
    const __m256i folded = (sevens ^ _mm256_srli_epi16(sevens, 4)) & _mm256_set1_epi8(15);
    store(of, sevens | _mm256_shuffle_epi8(_mm256_setr_epi64x(parities, flipped, parities, flipped), folded));
    keep_in_memory(of);
  }

  /// From a word for each group, with the four sets in its low 28 bits.
  MORAINE_INLINE void set_from_words(__m256i words) {
    const __m256i pairs = _mm256_blend_epi16(words, _mm256_slli_epi32(words, 2), 0xaa);
    set_from_bytes((pairs & _mm256_set1_epi16(0x007f)) | (_mm256_slli_epi16(pairs, 1) & _mm256_set1_epi16(0x7f00)));
  }
};

/// scale * (2m + 1), where m is the nibble at bit 1 of each word.
MORAINE_INLINE __m256 times_odd(__m256 scale, __m256i words) {
  return scale * _mm256_cvtepi32_ps((words & _mm256_set1_epi32(30)) | _mm256_set1_epi32(1));
}

/// The scales of a block whose groups have their multipliers in the top nibbles of `words`.
MORAINE_INLINE quad_values scales_from_words(__m256 scale, __m256i words) {
  return to_quads(times_odd(scale, _mm256_srli_epi32(words, 27)));
}

/// The scales of a block with a nibble for each half group.
MORAINE_INLINE quad_values scales_of_halves(__m256 scale, const std::byte* nibbles) {
  const __m256i to_top = _mm256_setr_epi32(28, 20, 12, 4, 24, 16, 8, 0);
  return {times_odd(scale, _mm256_srli_epi32(_mm256_sllv_epi32(repeat_4(nibbles), to_top), 27)),
          times_odd(scale, _mm256_srli_epi32(_mm256_sllv_epi32(repeat_4(nibbles + 4), to_top), 27))};
}

template <class Isa>
struct unpacker<Isa, format::iq2_xxs> {
  const std::byte* block;
  quad_values scales;
  completed_signs signs;

  MORAINE_INLINE explicit unpacker(const std::byte* start) : block(start) {
    const __m256i words = _mm256_permute4x64_epi64(alternate_words<1>(load_32(block + 2), load_32(block + 34)), 0xd8);
    signs.set_from_words(words);
    scales = scales_from_words(repeat_f16(block) * 0.125F, words);
  }

  MORAINE_INLINE split_codes<43> codes(int g) const {
    return {runs_of_8<format::iq2_xxs, std::uint8_t>(block + 2 + at(g, 8)), signs.of[g]};
  }
};

template <class Isa>
struct unpacker<Isa, format::iq2_xs> {
  quad_values scales;
  completed_signs signs;
  std::uint16_t indices[32];

  MORAINE_INLINE explicit unpacker(const std::byte* block) {
    const __m256i first = load_32(block + 2), second = load_32(block + 34);
    store(indices, first & _mm256_set1_epi16(511));
    store(indices + 16, second & _mm256_set1_epi16(511));
    keep_in_memory(indices);
    const __m256i sevens = _mm256_packus_epi16(_mm256_srli_epi16(first, 9), _mm256_srli_epi16(second, 9));
    signs.set_from_bytes(_mm256_permute4x64_epi64(sevens, 0xd8));
    scales = scales_of_halves(repeat_f16(block) * 0.125F, block + 66);
  }

  MORAINE_INLINE split_codes<43> codes(int g) const {
    return {runs_of_8<format::iq2_xs, std::uint16_t>(indices + at(g, 4)), signs.of[g]};
  }
};

template <class Isa>
struct unpacker<Isa, format::iq2_s> {
  const std::byte* block;
  quad_values scales;
  std::uint16_t indices[32];

  MORAINE_INLINE explicit unpacker(const std::byte* start) : block(start) {
    store(indices, wide_indices<2>(block + 2, block + 66));
    store(indices + 16, wide_indices<2>(block + 18, block + 70));
    keep_in_memory(indices);
    scales = scales_of_halves(repeat_f16(block) * 0.125F, block + 74);
  }

  MORAINE_INLINE split_codes<43> codes(int g) const {
    return {runs_of_8<format::iq2_s, std::uint16_t>(indices + at(g, 4)), read<std::uint32_t>(block + 34 + at(g, 4))};
  }
};

template <class Isa>
struct unpacker<Isa, format::iq3_xxs> {
  const std::byte* block;
  quad_values scales;
  completed_signs signs;

  MORAINE_INLINE explicit unpacker(const std::byte* start) : block(start) {
    const __m256i words = load_32(block + 66);
    signs.set_from_words(words);
    scales = scales_from_words(repeat_f16(block) * 0.25F, words);
  }

  MORAINE_INLINE split_codes<62> codes(int g) const {
    return {runs_of_4<format::iq3_xxs, std::uint8_t>(block + 2 + at(g, 8)), signs.of[g]};
  }
};

template <class Isa>
struct unpacker<Isa, format::iq3_s> {
  const std::byte* block;
  quad_values scales;
  std::uint16_t indices[64];

  MORAINE_INLINE explicit unpacker(const std::byte* start) : block(start) {
    MORAINE_UNROLL
    for (std::int64_t i = 0; i < 4; ++i)
      store(indices + 16 * i, wide_indices<1>(block + 2 + 16 * i, block + 66 + 2 * i));
    keep_in_memory(indices);
    const __m256i words = _mm256_sllv_epi32(repeat_4(block + 106), _mm256_setr_epi32(28, 24, 20, 16, 12, 8, 4, 0));
    scales = scales_from_words(repeat_f16(block), words);
  }

  MORAINE_INLINE split_codes<15> codes(int g) const {
    return {runs_of_4<format::iq3_s, std::uint16_t>(indices + at(g, 8)), read<std::uint32_t>(block + 74 + at(g, 4))};
  }
};

}  // namespace moraine::detail::cpu
