// Unpackers for IQ1_S and IQ1_M, in which each run of 8 weights is an entry of one codebook, shifted up or down.
#pragma once

#include "moraine/cpu/x86/codebook_unpackers.hpp"
#include "moraine/cpu/x86/plain_unpackers.hpp"

namespace moraine::detail::cpu {

class shifted_runs {
 public:
  MORAINE_INLINE biased_codes<9, 18> codes(int g) const {
    const __m256i entries = _mm256_blend_epi32(two_entries(4 * g), two_entries(4 * g + 2), 0xf0);
    return {_mm256_add_epi8(entries, spread_bits(shifts_[g]))};
  }

 protected:
  /// Both have a byte for each run. Those of `high` hold the index's top three bits, and above them "down".
  MORAINE_INLINE shifted_runs(__m256i low, __m256i high) {
    store(shifts_, _mm256_cmpgt_epi8(high, _mm256_set1_epi8(7)) | _mm256_set1_epi8(1));
    const __m256i lower = _mm256_permute4x64_epi64(low, 0xd8);
    const __m256i upper = _mm256_permute4x64_epi64(high, 0xd8) & _mm256_set1_epi8(7);
    store(indices_, _mm256_unpacklo_epi8(lower, upper));
    store(indices_ + 16, _mm256_unpackhi_epi8(lower, upper));
    asm("" : "+m"(*this));  // Loading the indices back is cheaper than extracting them from a vector.
  }

  /// scale * (2m + 1) / 8, where m is the lowest three bits of each word.
  MORAINE_INLINE static __m256 times_eighths(__m256 scale, __m256i words) {
    return times_odd(scale * 0.125F, _mm256_slli_epi32(words & _mm256_set1_epi32(7), 1));
  }

 private:
  MORAINE_INLINE __m256i entry(int run) const {
    return repeat_8(iq1_book::table.word + 2 * index_at<std::uint16_t>(indices_, run));
  }

  MORAINE_INLINE __m256i two_entries(int run) const { return _mm256_blend_epi32(entry(run), entry(run + 1), 0xcc); }

  std::uint16_t indices_[32];
  std::uint32_t shifts_[8];  // A byte for each run: 1 or -1.
};

template <class Isa>
struct unpacker<Isa, format::iq1_s> : shifted_runs {
  quad_values scales;

  MORAINE_INLINE explicit unpacker(const std::byte* block)
      : shifted_runs(load_32(block + 2), high_parts(words_of(block))),
        scales(to_quads(times_eighths(repeat_f16(block), _mm256_srli_epi32(words_of(block), 12)))) {}

 private:
  MORAINE_INLINE static __m256i words_of(const std::byte* block) { return _mm256_cvtepu16_epi32(load_16(block + 34)); }

  MORAINE_INLINE static __m256i high_parts(__m256i words) {
    const auto each = same_bits<typename Isa::ints>(words);
    const auto halves = (each & 0x3f) | (each << 10 & 0x3f0000);
    return same_bits<__m256i>(((halves | halves << 5) & 0x07070707) | ((each > 0x7fff) & 0x08080808));
  }
};

template <class Isa>
struct unpacker<Isa, format::iq1_m> : shifted_runs {
  quad_values scales;

  MORAINE_INLINE explicit unpacker(const std::byte* block) : shifted_runs(load_32(block), high_parts(block + 32)) {
    const __m256i places = _mm256_setr_epi32(0, 6, 16, 22, 3, 9, 19, 25);
    const std::uint64_t tops = read<std::uint64_t>(block + 48) >> 12 & 0x000f000f000f000f;
    const __m256 scale = _mm256_cvtph_ps(_mm_set1_epi16(static_cast<std::int16_t>(tops * 0x0001001001001000 >> 48)));
    scales = {times_eighths(scale, _mm256_srlv_epi32(repeat_4(block + 48), places)),
              times_eighths(scale, _mm256_srlv_epi32(repeat_4(block + 52), places))};
  }

 private:
  MORAINE_INLINE static __m256i high_parts(const std::byte* nibbles) {
    const __m256i pairs = _mm256_cvtepu8_epi16(load_16(nibbles));
    return (pairs | _mm256_slli_epi16(pairs, 4)) & _mm256_set1_epi8(15);
  }
};

}  // namespace moraine::detail::cpu
