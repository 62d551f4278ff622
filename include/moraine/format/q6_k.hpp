#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// 128 bytes of low nibbles, 64 of high bit pairs, 16 signed multipliers and an F16 scale. Codes are stored plus 32.
struct q6_k : block_traits<format_id::q6_k, 256, 210> {
  static constexpr const char* name = "Q6_K";
  static constexpr bool halves_differ = true;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    using namespace detail;
    const auto multipliers = field<192, 2>(block, g);
    const float d = f16_field<208>(block);
    code_group out{{}, {d * static_cast<std::int8_t>(multipliers), d * static_cast<std::int8_t>(multipliers >> 8)}, {}};
    const auto low = wide_field<0, 32>(block, g / 4 * 2 + g % 2), high = wide_field<128, 32>(block, g / 4);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      out.codes[i] = minus(byte_bits(low[i], g % 4 / 2 * 4, 4) | byte_bits(high[i], g % 4 * 2, 2) << 4, 32);
    }
    return out;
  }
};

}  // namespace moraine::format
