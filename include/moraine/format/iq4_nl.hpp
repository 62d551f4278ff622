#pragma once

#include "moraine/format/detail/codebooks.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, then 16 bytes. Byte b holds the levels of weights b and b + 16.
struct iq4_nl : block_traits<format_id::iq4_nl, 32, 18> {
  static constexpr const char* name = "IQ4_NL";

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int /*g*/, const std::uint32_t* /*book*/) {
    using namespace detail;
    auto out = scaled_group(f16_field<0>(block));
    set_levels(out, wide_field<2, 16>(block), iq4_levels());
    return out;
  }
};

}  // namespace moraine::format
