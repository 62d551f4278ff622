// The numbers that an expert has besides its weights. They lie among its bytes, and so move with it between the tiers.
#pragma once

#include "moraine/core/half.hpp"
#include "moraine/core/tensor.hpp"

namespace moraine::detail {

/// Row r of a matrix's product becomes scale * product + bias[r]. Offsets count from the start of the expert, where a
/// matrix lies, so 0 means that there is no such term.
struct expert_terms {
  std::int64_t scale = 0;  ///< One F32.
  std::int64_t bias = 0;   ///< (rows), in `bias_format`
  format_id bias_format = format_id::f32;
  int second_scale_from = 0;  ///< Unless 0, the rows from here on take the F32 after the first.

  MORAINE_INLINE constexpr explicit operator bool() const { return (scale | bias) != 0; }

  MORAINE_INLINE constexpr int bias_bytes() const { return bias_format == format_id::f32 ? 4 : 2; }

  MORAINE_INLINE const std::byte* bias_at(const std::byte* expert, int row) const {
    return expert + bias + at(row, bias_bytes());
  }

  MORAINE_INLINE float scale_of(const std::byte* expert, int row) const {
    const bool second = second_scale_from != 0 && row >= second_scale_from;
    return scale == 0 ? 1 : read<float>(expert + scale + (second ? sizeof(float) : 0));
  }

  MORAINE_INLINE float bias_of(const std::byte* expert, int row) const {
    if (bias == 0) return 0;
    if (bias_format == format_id::f32) return read<float>(bias_at(expert, row));
    const auto bits = read<std::uint16_t>(bias_at(expert, row));
    return bias_format == format_id::f16 ? from_f16(bits) : from_bf16(bits);
  }

 private:
  template <class T>
  MORAINE_INLINE static T read(const std::byte* address) {
    T value;
    memcpy(&value, __builtin_assume_aligned(address, sizeof value), sizeof value);
    return value;
  }
};

}  // namespace moraine::detail
