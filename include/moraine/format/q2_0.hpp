#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// An F16 scale, then 64 two-bit numbers in order. Their levels are -1, 0, 1 and 2.
struct q2_0 : block_traits<format_id::q2_0, 64, 18> {
  static constexpr const char* name = "Q2_0";

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    using namespace detail;
    constexpr std::uint32_t levels = 0x020100ff;
    auto out = scaled_group(f16_field<0>(block));
    const auto words = wide_field<2, 8>(block, g);
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const auto four = [&](int first) {
        return pick_bytes(levels, 0, ((words[i / 2] >> first) & 0x33333333) >> (i % 2 * 16));
      };
      out.codes[2 * i] = pick_bytes(four(0), four(2), 0x5140);
      out.codes[2 * i + 1] = pick_bytes(four(0), four(2), 0x7362);
    }
    return out;
  }
};

}  // namespace moraine::format
