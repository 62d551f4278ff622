#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// An F16 scale, an F16 offset, then 16 bytes. Byte b holds weights b and b + 16.
struct q4_1 : block_traits<format_id::q4_1, 32, 20> {
  static constexpr const char* name = "Q4_1";
  static constexpr bool has_offset = true;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int /*g*/, const std::uint32_t* /*book*/) {
    using namespace detail;
    auto out = scaled_group(f16_field<0>(block), f16_field<2>(block));
    const auto low = wide_field<4, 16>(block);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) out.codes[i] = byte_bits(low[i % 4], i / 4 * 4, 4);
    return out;
  }
};

}  // namespace moraine::format
