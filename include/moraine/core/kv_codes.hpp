// Quantized keys and values, for both processors.
//
// A vector first goes through H, which maps each 64 values to y[i] = the sum over j of (-1)^popcount(i & j) x[j] / 8.
// That spreads an outlier over its neighbours, keeps dot products, and is its own inverse. Each y is then stored as
// scale * (code - code_zero), with unsigned codes packed into 32-bit words.
#pragma once

#include <cmath>

#include "moraine/core/error.hpp"
#include "moraine/core/half.hpp"
#include "moraine/core/tensor.hpp"

namespace moraine::detail {

inline constexpr int hadamard_size = 64;
inline constexpr float hadamard_gain = 0.125F;

MORAINE_INLINE constexpr bool is_quantized(kv_element element) { return element != kv_element::f16; }
MORAINE_INLINE constexpr int code_zero(kv_element element) { return 1 << (code_bits(element) - 1); }
MORAINE_INLINE constexpr int codes_per_word(kv_element element) { return 32 / code_bits(element); }

/// The lowest bit of code `index` in its word. Neighbouring 4-bit codes lie 16 bits apart, so that one mask turns them
/// into a pair of F16 numbers.
MORAINE_INLINE constexpr int code_place(kv_element element, int index) {
  return element == kv_element::q4 ? index % 8 / 2 * 4 + index % 2 * 16 : index % 4 * 8;
}

/// Codes the values that share one scale, each to within half of it.
class kv_quantizer {
 public:
  /// There is one more code below zero than above, so the scale takes the sign that gives it to the farther extreme.
  /// Values saturate at 8 * 65504, the most that H makes of F16 numbers.
  MORAINE_INLINE kv_quantizer(kv_element element, float lowest, float highest) : zero_(code_zero(element)) {
    const bool flipped = highest > -lowest;
    const float below = (flipped ? highest : -lowest) / zero_, above = (flipped ? -lowest : highest) / (zero_ - 1);
    const float limit = 65504 / hadamard_gain / zero_, needed = above > below ? above : below;
    const float step = needed > limit ? limit : needed;
    scale_ = to_f16(step) & 0x7fff;
    if (from_f16(scale_) < step) ++scale_;  // Rounding down would clip, and badly so among subnormals.
    if (scale_ == 0) return;
    if (flipped) scale_ |= 0x8000;
    inverse_ = 1 / from_f16(scale_);
  }

  /// NaN if the extremes were.
  MORAINE_INLINE std::uint16_t scale() const { return scale_; }

  MORAINE_INLINE std::uint32_t code(float value) const {
    const float steps = value * inverse_, clipped = steps > zero_ - 1 ? zero_ - 1 : steps > -zero_ ? steps : -zero_;
    return static_cast<std::uint32_t>(rintf(clipped) + zero_);
  }

 private:
  float zero_, inverse_ = 0;
  std::uint16_t scale_;
};

/// Calls `body.operator()<Keys, Values>()` and returns true, if attention has kernels for this pair.
template <class Body>
bool with_kv_elements(kv_element keys, kv_element values, Body body) {
  const auto matches = [&]<kv_element Keys, kv_element Values>() {
    if (keys != Keys || values != Values) return false;
    body.template operator()<Keys, Values>();
    return true;
  };
  return matches.template operator()<kv_element::f16, kv_element::f16>() ||
         matches.template operator()<kv_element::int8, kv_element::int8>() ||
         matches.template operator()<kv_element::int8, kv_element::q4>() ||
         matches.template operator()<kv_element::q4, kv_element::q4>();
}

inline void check_kv_size(kv_element element, int size) {
  if (is_quantized(element) && size % hadamard_size != 0) {
    throw unsupported(
        message("a head of size ", size, " cannot be quantized: it is not a multiple of ", hadamard_size));
  }
}

inline void check_kv_elements(const paged_view& keys, const paged_view& values) {
  if (!with_kv_elements(keys.element, values.element, [&]<kv_element, kv_element>() {})) {
    throw unsupported(message("no kernel attends to keys of ", code_bits(keys.element), " bits with values of ",
                              code_bits(values.element)));
  }
  check_kv_size(keys.element, keys.size);
}

}  // namespace moraine::detail
