// Reads blocks of the IQ2 and IQ3 formats. Indices, signs and scales are worked out for a whole block at once; a group
// then costs only its table lookups. Those are insertions, as gathers are slow on AMD and on patched Intel CPUs.
#pragma once

#include "moraine/cpu/x86/unpacker.hpp"

namespace moraine::detail::cpu {

/// Number `i` of an array. Four bytes are loaded at a time, as loads are scarcer here than shifts.
template <class Index>
MORAINE_INLINE std::int64_t index_at(const void* indices, int i) {
  constexpr int per_word = 4 / sizeof(Index);
  const auto word = read<std::uint32_t>(static_cast<const char*>(indices) + at(i / per_word, 4));
  return static_cast<Index>(word >> (i % per_word * 8 * sizeof(Index)));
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
  std::byte bytes[32];

  MORAINE_INLINE const std::byte* signs() const { return bytes; }

  MORAINE_INLINE void set_from_bytes(__m256i sevens) {
    constexpr std::int64_t parities = 0x8000008000808000;  // Of 0 to 7, in the top bit of a byte.
    constexpr std::int64_t flipped = parities ^ 0x8080808080808080;
    const __m256i folded = (sevens ^ _mm256_srli_epi16(sevens, 4)) & _mm256_set1_epi8(15);
    store(bytes, sevens | _mm256_shuffle_epi8(_mm256_setr_epi64x(parities, flipped, parities, flipped), folded));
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

/// After `unpack`, a block has `scales`, a byte of `signs()` for each 8 weights, and `index(g, i)`, which names the
/// magnitudes of run i of group g.
template <block_format Format>
struct codebook_block;

template <>
struct codebook_block<format::iq2_xxs> : completed_signs {
  using magnitudes = iq2_xxs_book;
  static constexpr int run_length = 8;
  const std::byte* block;
  quad_values scales;

  MORAINE_INLINE void unpack(const std::byte* start) {
    block = start;
    const __m256i words = _mm256_permute4x64_epi64(alternate_words<1>(load_32(block + 2), load_32(block + 34)), 0xd8);
    set_from_words(words);
    scales = scales_from_words(repeat_f16(block) * 0.125F, words);
  }

  MORAINE_INLINE std::int64_t index(int g, int i) const { return index_at<std::uint8_t>(block + 2, 8 * g + i); }
};

template <>
struct codebook_block<format::iq2_xs> : completed_signs {
  using magnitudes = iq2_xs_book;
  static constexpr int run_length = 8;
  quad_values scales;
  std::uint16_t indices[32];

  MORAINE_INLINE void unpack(const std::byte* block) {
    const __m256i first = load_32(block + 2), second = load_32(block + 34);
    store(indices, first & _mm256_set1_epi16(511));
    store(indices + 16, second & _mm256_set1_epi16(511));
    const __m256i sevens = _mm256_packus_epi16(_mm256_srli_epi16(first, 9), _mm256_srli_epi16(second, 9));
    set_from_bytes(_mm256_permute4x64_epi64(sevens, 0xd8));
    scales = scales_of_halves(repeat_f16(block) * 0.125F, block + 66);
  }

  MORAINE_INLINE std::int64_t index(int g, int i) const { return index_at<std::uint16_t>(indices, 4 * g + i); }
};

template <>
struct codebook_block<format::iq2_s> {
  using magnitudes = iq2_s_book;
  static constexpr int run_length = 8;
  const std::byte* block;
  quad_values scales;
  std::uint16_t indices[32];

  MORAINE_INLINE void unpack(const std::byte* start) {
    block = start;
    store(indices, wide_indices<2>(block + 2, block + 66));
    store(indices + 16, wide_indices<2>(block + 18, block + 70));
    scales = scales_of_halves(repeat_f16(block) * 0.125F, block + 74);
  }

  MORAINE_INLINE const std::byte* signs() const { return block + 34; }
  MORAINE_INLINE std::int64_t index(int g, int i) const { return index_at<std::uint16_t>(indices, 4 * g + i); }
};

template <>
struct codebook_block<format::iq3_xxs> : completed_signs {
  using magnitudes = iq3_xxs_book;
  static constexpr int run_length = 4;
  const std::byte* block;
  quad_values scales;

  MORAINE_INLINE void unpack(const std::byte* start) {
    block = start;
    const __m256i words = load_32(block + 66);
    set_from_words(words);
    scales = scales_from_words(repeat_f16(block) * 0.25F, words);
  }

  MORAINE_INLINE std::int64_t index(int g, int i) const { return index_at<std::uint8_t>(block + 2, 8 * g + i); }
};

template <>
struct codebook_block<format::iq3_s> {
  using magnitudes = iq3_s_book;
  static constexpr int run_length = 4;
  const std::byte* block;
  quad_values scales;
  std::uint16_t indices[64];

  MORAINE_INLINE void unpack(const std::byte* start) {
    block = start;
    MORAINE_UNROLL
    for (std::int64_t i = 0; i < 4; ++i)
      store(indices + 16 * i, wide_indices<1>(block + 2 + 16 * i, block + 66 + 2 * i));
    const __m256i words = _mm256_sllv_epi32(repeat_4(block + 106), _mm256_setr_epi32(28, 24, 20, 16, 12, 8, 4, 0));
    scales = scales_from_words(repeat_f16(block), words);
  }

  MORAINE_INLINE const std::byte* signs() const { return block + 74; }
  MORAINE_INLINE std::int64_t index(int g, int i) const { return index_at<std::uint16_t>(indices, 8 * g + i); }
};

template <class Format>
concept codebook_format = requires { codebook_block<Format>::run_length; };

template <codebook_format Format>
consteval int largest_magnitude() {
  std::uint32_t largest = 0;
  for (const std::uint32_t word : codebook_block<Format>::magnitudes::table.word) {
    for (int shift = 0; shift < 32; shift += 8) largest = greatest(largest, word >> shift & 255);
  }
  return static_cast<int>(largest);
}

template <class Isa, block_format Format>
  requires codebook_format<Format>
struct unpacker<Isa, Format> : codebook_block<Format> {
  MORAINE_INLINE explicit unpacker(const std::byte* start) {
    this->unpack(start);
    asm("" : "+m"(*this));  // Loading the indices back is cheaper than extracting them from a vector.
  }

  MORAINE_INLINE signed_codes<largest_magnitude<Format>()> codes(int g) const {
    const __m256i both = _mm256_setr_m128i(magnitudes(g, 0), magnitudes(g, 1));
    return {Isa::negate(both, read<std::uint32_t>(this->signs() + at(g, 4)))};
  }

 private:
  MORAINE_INLINE __m128i magnitudes(int g, int half) const {
    const std::uint32_t* book = codebook_block<Format>::magnitudes::table.word;
    if constexpr (codebook_block<Format>::run_length == 8) {
      return _mm_set_epi64x(read<std::int64_t>(book + 2 * this->index(g, 2 * half + 1)),
                            read<std::int64_t>(book + 2 * this->index(g, 2 * half)));
    } else {
      return _mm_setr_epi32(book[this->index(g, 4 * half)], book[this->index(g, 4 * half + 1)],
                            book[this->index(g, 4 * half + 2)], book[this->index(g, 4 * half + 3)]);
    }
  }
};

}  // namespace moraine::detail::cpu
