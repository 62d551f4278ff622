#pragma once

#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// Q4_K with 32 bytes of fifth bits before the codes. Bit g of each belongs to group g.
struct q5_k : block_traits<format_id::q5_k, 256, 176> {
  static constexpr const char* name = "Q5_K";
  static constexpr bool has_offset = true;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    using namespace detail;
    auto out = k_scales(block, g);
    const auto high = wide_field<16, 32>(block), low = wide_field<48, 32>(block, g / 2);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) out.codes[i] = byte_bits(low[i], g % 2 * 4, 4) | byte_bits(high[i], g, 1) << 4;
    return out;
  }
};

}  // namespace moraine::format
