#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// An F16 scale, an F16 offset, the 32 fifth bits in order, then low bits as in Q4_1.
struct q5_1 : block_traits<format_id::q5_1, 32, 24> {
  static constexpr const char* name = "Q5_1";
  static constexpr bool has_offset = true;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int /*g*/, const std::uint32_t* /*book*/) {
    using namespace detail;
    auto out = scaled_group(f16_field<0>(block), f16_field<2>(block));
    const auto high = field<4, 4>(block);
    const auto low = wide_field<8, 16>(block);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) out.codes[i] = byte_bits(low[i % 4], i / 4 * 4, 4) | spread(bits(high, 4 * i, 4)) << 4;
    return out;
  }
};

}  // namespace moraine::format
