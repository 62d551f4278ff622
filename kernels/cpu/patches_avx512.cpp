#include <immintrin.h>

#include "moraine/cpu/patch_tiles.hpp"

namespace moraine::detail::cpu {
namespace {

/// The encoder is bound by arithmetic and not by memory, so it gains from the full width.
struct avx512_floats {
  static constexpr int lanes = 16;
  using floats = float __attribute__((vector_size(64)));
  using ints = std::int32_t __attribute__((vector_size(64)));

  MORAINE_INLINE static floats all(float value) { return _mm512_set1_ps(value); }
  MORAINE_INLINE static floats fma(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }

  template <float_format Format>
  MORAINE_INLINE static floats widen(const void* from) {
    if constexpr (Format::id == format_id::f32) {
      return _mm512_loadu_ps(from);
    } else {
      const __m256i halves = _mm256_loadu_si256(static_cast<const __m256i*>(from));
      if constexpr (Format::id == format_id::f16) return _mm512_maskz_cvtph_ps(0xffff, halves);
      return same_bits<floats>(same_bits<ints>(_mm512_maskz_cvtepu16_epi32(0xffff, halves)) << 16);
    }
  }
};

}  // namespace

constinit const patch_kernels avx512_patch_kernels = patch_tiles<avx512_floats, 8>::kernels();

}  // namespace moraine::detail::cpu
