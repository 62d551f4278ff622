#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// An F16 scale, the 32 fifth bits in order, then low bits as in Q4_0. Codes are stored plus 16.
struct q5_0 : block_traits<format_id::q5_0, 32, 22> {
  static constexpr const char* name = "Q5_0";

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int /*g*/, const std::uint32_t* /*book*/) {
    using namespace detail;
    auto out = scaled_group(f16_field<0>(block));
    const auto high = field<2, 4>(block);
    const auto low = wide_field<6, 16>(block);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      out.codes[i] = minus(byte_bits(low[i % 4], i / 4 * 4, 4) | spread(bits(high, 4 * i, 4)) << 4, 16);
    }
    return out;
  }
};

}  // namespace moraine::format
