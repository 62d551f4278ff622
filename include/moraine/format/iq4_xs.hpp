#pragma once

#include "moraine/format/detail/codebooks.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, the high and then the low bits of eight 6-bit multipliers, and eight groups as in IQ4_NL.
struct iq4_xs : block_traits<format_id::iq4_xs, 256, 136> {
  static constexpr const char* name = "IQ4_XS";

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    using namespace detail;
    const int multiplier = bits(field<4, 4>(block), 4 * g, 4) | bits(field<2, 2>(block), 2 * g, 2) << 4;
    auto out = scaled_group(f16_field<0>(block) * (multiplier - 32));
    set_levels(out, wide_field<8, 16>(block, g), iq4_levels());
    return out;
  }
};

}  // namespace moraine::format
