// Conversions between F32 and the two 16-bit floats, which are passed around as their bits.
#pragma once

#include <cstring>

#include "moraine/core/base.hpp"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace moraine::detail {

template <class To, class From>
MORAINE_INLINE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// Reads the low 16 bits.
MORAINE_INLINE float from_f16(std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(static_cast<std::uint16_t>(bits)));
#else
  const std::uint32_t sign = (bits & 0x8000) << 16, rest = bits & 0x7fff;
  if (rest < 0x400) return same_bits<float>(sign | same_bits<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F));
  return same_bits<float>(sign | ((rest << 13) + (rest >= 0x7c00 ? 224U << 23 : 112U << 23)));
#endif
}

/// Rounds to nearest even. What is too large becomes the largest finite value; NaN stays NaN.
MORAINE_INLINE std::uint16_t to_f16(float value) {
  constexpr float largest = 65504;
  value = value > largest ? largest : value < -largest ? -largest : value;
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  const auto bits = same_bits<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000, rest = bits & 0x7fffffff;
  if (rest > 0x7f800000) return 0x7e00;
  // Adding 0.5 leaves a subnormal's rounded digits at the bottom of the mantissa.
  if (rest < 113U << 23) return sign | (same_bits<std::uint32_t>(same_bits<float>(rest) + 0.5F) & 0x7ff);
  return sign | ((rest - (112U << 23) + 0xfff + ((rest >> 13) & 1)) >> 13);
#endif
}

/// Reads the low 16 bits.
MORAINE_INLINE float from_bf16(std::uint32_t bits) { return same_bits<float>(bits << 16); }

/// Rounds to nearest even.
MORAINE_INLINE std::uint16_t to_bf16(float value) {
  const auto bits = same_bits<std::uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

}  // namespace moraine::detail
