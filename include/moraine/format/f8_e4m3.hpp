#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// An 8-bit float without infinities. It is not in the list and has no products: only tables come in it, whose rows the
/// host decodes.
struct f8_e4m3 {
  static constexpr format_id id = format_id::f8_e4m3;
  static constexpr const char* name = "F8_E4M3";
  static constexpr int weights_per_block = 1, block_bytes = 1;

  template <int Bytes>
  MORAINE_INLINE static float value(const packed_bytes<Bytes>& bytes, int index) {
    const std::uint32_t byte = detail::bits(bytes[index / 4], index % 4 * 8, 8), rest = byte & 0x7f;
    // As F16 bits it is 256 times smaller.
    return detail::from_f16(rest == 0x7f ? 0x7e00 : (byte & 0x80) << 8 | rest << 7) * 256;
  }
};

}  // namespace moraine::format
