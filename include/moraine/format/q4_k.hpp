#pragma once

#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// The 16 bytes of `k_scales`, then 128 bytes of codes. A byte serves two groups.
struct q4_k : block_traits<format_id::q4_k, 256, 144> {
  static constexpr const char* name = "Q4_K";
  static constexpr bool has_offset = true;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    using namespace detail;
    auto out = k_scales(block, g);
    const auto low = wide_field<16, 32>(block, g / 2);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) out.codes[i] = byte_bits(low[i], g % 2 * 4, 4);
    return out;
  }
};

}  // namespace moraine::format
