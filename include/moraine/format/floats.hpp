// The three formats without blocks.
#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

struct f32 {
  static constexpr format_id id = format_id::f32;
  static constexpr const char* name = "F32";
  static constexpr int weights_per_block = 1, block_bytes = 4;

  template <int Bytes>
  MORAINE_INLINE static float value(const packed_bytes<Bytes>& bytes, int index) {
    return detail::same_bits<float>(bytes[index]);
  }
};

struct f16 {
  static constexpr format_id id = format_id::f16;
  static constexpr const char* name = "F16";
  static constexpr int weights_per_block = 1, block_bytes = 2;

  template <int Bytes>
  MORAINE_INLINE static float value(const packed_bytes<Bytes>& bytes, int index) {
    return detail::from_f16(bytes[index / 2] >> (index % 2 * 16));
  }
};

struct bf16 {
  static constexpr format_id id = format_id::bf16;
  static constexpr const char* name = "BF16";
  static constexpr int weights_per_block = 1, block_bytes = 2;

  template <int Bytes>
  MORAINE_INLINE static float value(const packed_bytes<Bytes>& bytes, int index) {
    return detail::from_bf16(bytes[index / 2] >> (index % 2 * 16));
  }
};

}  // namespace moraine::format
