// The instruction-set policies for x86. All use 256-bit vectors; the later ones replace a few steps of AVX2.
#pragma once

#include <immintrin.h>

#include "moraine/core/kv_codes.hpp"
#include "moraine/cpu/vector_math.hpp"

namespace moraine::detail::cpu {

MORAINE_INLINE __m128i load_8(const void* from) { return _mm_loadl_epi64(static_cast<const __m128i*>(from)); }
MORAINE_INLINE __m128i load_16(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
MORAINE_INLINE __m256i load_32(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

template <class T>
MORAINE_INLINE T read(const void* from) {
  T value;
  memcpy(&value, from, sizeof value);
  return value;
}

// These repeat so many bytes of memory across a vector, which takes a load and no shuffle.
MORAINE_INLINE __m256i repeat_4(const void* from) { return _mm256_set1_epi32(read<std::int32_t>(from)); }
MORAINE_INLINE __m256i repeat_8(const void* from) { return _mm256_set1_epi64x(read<std::int64_t>(from)); }
MORAINE_INLINE __m256i repeat_16(const void* from) { return _mm256_broadcastsi128_si256(load_16(from)); }

/// In each 128-bit half: words `First` and `First + 2` of `a`, then of `b`.
template <int First>
MORAINE_INLINE __m256i alternate_words(__m256i a, __m256i b) {
  return _mm256_castps_si256(_mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), First ? 0xdd : 0x88));
}

/// Transposes the four by four words in the low halves, and those in the high halves.
MORAINE_INLINE void transpose_halves(const __m256i (&rows)[4], __m256i* out) {
  const __m256i even[] = {alternate_words<0>(rows[0], rows[1]), alternate_words<0>(rows[2], rows[3])};
  const __m256i odd[] = {alternate_words<1>(rows[0], rows[1]), alternate_words<1>(rows[2], rows[3])};
  out[0] = alternate_words<0>(even[0], even[1]);
  out[1] = alternate_words<0>(odd[0], odd[1]);
  out[2] = alternate_words<1>(even[0], even[1]);
  out[3] = alternate_words<1>(odd[0], odd[1]);
}

/// Each byte of `bits`, eight times over. Byte i thus holds bit i, at the place that `own_bits` marks.
MORAINE_INLINE __m256i spread_bits(std::uint32_t bits) {
  constexpr std::int64_t next = 0x0101010101010101;
  return _mm256_shuffle_epi8(_mm256_set1_epi32(bits), _mm256_setr_epi64x(0, next, 2 * next, 3 * next));
}

MORAINE_INLINE __m256i own_bits() { return _mm256_set1_epi64x(0x8040201008040201); }

struct avx2 {
  static constexpr int lanes = 8;
  using floats = float __attribute__((vector_size(32)));
  using ints = std::int32_t __attribute__((vector_size(32)));

  MORAINE_INLINE static floats all(float value) { return _mm256_set1_ps(value); }
  MORAINE_INLINE static floats fma(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }

  MORAINE_INLINE static float sum(floats v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    four += _mm_movehl_ps(four, four);
    return four[0] + four[1];
  }

  /// Lane i of the result is the sum of v[i].
  MORAINE_INLINE static floats sums(const floats (&v)[lanes]) {
    const floats low = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]));
    const floats high = add_pairs(add_pairs(v[4], v[5]), add_pairs(v[6], v[7]));
    return _mm256_blend_ps(low, high, 0xf0) + _mm256_permute2f128_ps(low, high, 0x21);
  }

  template <float_format Format>
  MORAINE_INLINE static floats widen(const void* from) {
    if constexpr (Format::id == format_id::f32) {
      return _mm256_loadu_ps(static_cast<const float*>(from));
    } else if constexpr (Format::id == format_id::f16) {
      return _mm256_cvtph_ps(load_16(from));
    } else {
      static_assert(Format::id == format_id::bf16);
      const __m256i to_top = _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7,  //
                                              -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
      return _mm256_castsi256_ps(_mm256_shuffle_epi8(repeat_16(from), to_top));
    }
  }

  /// Codes [first, first + lanes) of a quantized key or value.
  template <kv_element Element>
  MORAINE_INLINE static ints kv_codes(const std::byte* codes, std::size_t first) {
    if constexpr (Element == kv_element::int8) {
      return same_bits<ints>(_mm256_cvtepu8_epi32(load_8(codes + first)));
    } else {
      return same_bits<ints>(repeat_4(codes + first / 2)) >> ints{0, 16, 4, 20, 8, 24, 12, 28} & 15;
    }
  }

  MORAINE_INLINE static void narrow(floats values, std::uint16_t* out) {
    store(out, _mm256_cvtps_ph(least(all(65504), greatest(all(-65504), values)), _MM_FROUND_TO_NEAREST_INT));
  }

  MORAINE_INLINE static group_scale quantize(const float* values, std::int8_t* codes) {
    floats x[4], top{};
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      x[i] = load<avx2>(values + i * lanes);
      top = greatest<floats>(_mm256_andnot_ps(all(-0.F), x[i]), top);
    }
    top = greatest<floats>(top, _mm256_permute2f128_ps(top, top, 1));
    top = greatest<floats>(top, _mm256_permute_ps(top, 0x4e));
    const float largest = greatest(top[0], top[1]);
    const float inverse = largest < group_scale::least_magnitude ? 0 : 127 / largest;
    __m256i rounded[4];
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) rounded[i] = _mm256_cvtps_epi32(x[i] * inverse);
    const __m256i bytes = _mm256_permutevar8x32_epi32(
        _mm256_packs_epi16(_mm256_packs_epi32(rounded[0], rounded[1]), _mm256_packs_epi32(rounded[2], rounded[3])),
        _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    store(codes, bytes);
    const __m256i eights = _mm256_sad_epu8(bytes ^ _mm256_set1_epi8(-128), __m256i{});  // Of the codes plus 128.
    return {largest / 127,
            {static_cast<std::int16_t>(eights[0] + eights[1] - 16 * 128),
             static_cast<std::int16_t>(eights[2] + eights[3] - 16 * 128)}};
  }

  /// The largest weight that `add_products` takes. Here, two products must fit 16 bits.
  static constexpr int max_weight = 128;

  /// Adds four products of unsigned weights and signed codes to each word of `sums`.
  MORAINE_INLINE static __m256i add_products(__m256i sums, __m256i weights, __m256i codes) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(weights, codes), _mm256_set1_epi16(1)));
  }

  /// Negates byte i where bit i of `signs` is set.
  MORAINE_INLINE static __m256i negate(__m256i bytes, std::uint32_t signs) {
    // A byte is -1 where its bit is set, and less elsewhere. The sum wraps those lesser ones round to positive.
    const __m256i marked = spread_bits(signs) | ~own_bits();
    return _mm256_sign_epi8(bytes, _mm256_add_epi8(marked, _mm256_set1_epi64x(0x0081818181818181)));
  }

 private:
  MORAINE_INLINE static floats add_pairs(floats a, floats b) {
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
  }
};

#ifdef __AVXVNNI__
struct avx_vnni : avx2 {
  static constexpr int max_weight = 255;

  MORAINE_INLINE static __m256i add_products(__m256i sums, __m256i weights, __m256i codes) {
    return _mm256_dpbusd_avx_epi32(sums, weights, codes);
  }
};
#endif

#ifdef __AVX512VNNI__
struct avx512_vnni : avx2 {
  static constexpr int max_weight = 255;

  MORAINE_INLINE static __m256i add_products(__m256i sums, __m256i weights, __m256i codes) {
    return _mm256_dpbusd_epi32(sums, weights, codes);
  }

  MORAINE_INLINE static __m256i negate(__m256i bytes, std::uint32_t signs) {
    return _mm256_mask_sub_epi8(bytes, signs, __m256i{}, bytes);
  }
};
#endif

}  // namespace moraine::detail::cpu
