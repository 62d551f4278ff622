#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// 16 bytes of 4-bit multipliers (scale below offset), 64 bytes of codes, an F16 scale and an F16 minimum.
/// A byte of codes serves four groups.
struct q2_k : block_traits<format_id::q2_k, 256, 84> {
  static constexpr const char* name = "Q2_K";
  static constexpr bool halves_differ = true;
  static constexpr bool has_offset = true;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    using namespace detail;
    const auto multipliers = field<0, 2>(block, g);
    const float d = f16_field<80>(block), m = f16_field<82>(block);
    code_group out{{},
                   {d * bits(multipliers, 0, 4), d * bits(multipliers, 8, 4)},
                   {-m * bits(multipliers, 4, 4), -m * bits(multipliers, 12, 4)}};
    const auto low = wide_field<16, 32>(block, g / 4);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) out.codes[i] = byte_bits(low[i], g % 4 * 2, 2);
    return out;
  }
};

}  // namespace moraine::format
