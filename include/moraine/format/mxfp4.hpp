#pragma once

#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An exponent byte e, then 4-bit floats arranged as in IQ4_NL. Codes are twice those floats, so the scale is
/// 2^(e - 128).
struct mxfp4 : block_traits<format_id::mxfp4, 32, 17> {
  static constexpr const char* name = "MXFP4";

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int /*g*/, const std::uint32_t* /*book*/) {
    using namespace detail;
    const auto e = field<0, 1>(block);
    auto out = scaled_group(same_bits<float>(e < 2 ? 0x200000U << e : (e - 1) << 23));
    set_levels(out, wide_field<1, 16>(block), fp4_levels());
    return out;
  }
};

}  // namespace moraine::format
