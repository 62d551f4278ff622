#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// 32 bytes of third bits, 64 of low bits as in Q2_K, 12 of 6-bit multipliers, and an F16 scale.
struct q3_k : block_traits<format_id::q3_k, 256, 110> {
  static constexpr const char* name = "Q3_K";
  static constexpr bool halves_differ = true;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    using namespace detail;
    const auto multipliers =
        byte_bits(field<96, 2>(block, g % 4), g / 4 * 4, 4) | byte_bits(field<104, 2>(block, g % 2), g / 2 * 2, 2) << 4;
    const float d = f16_field<108>(block);
    code_group out{
        {}, {d * (static_cast<int>(multipliers & 255) - 32), d * (static_cast<int>(multipliers >> 8) - 32)}, {}};
    const auto high = wide_field<0, 32>(block), low = wide_field<32, 32>(block, g / 4);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i)
      out.codes[i] = minus(byte_bits(low[i], g % 4 * 2, 2) | byte_bits(high[i], g, 1) << 2, 4);
    return out;
  }
};

}  // namespace moraine::format
