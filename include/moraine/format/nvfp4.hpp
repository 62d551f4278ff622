#pragma once

#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An unsigned E4M3 scale for each 16 weights, then 4-bit floats. Eight bytes hold 16 of those: the first eight in
/// their low nibbles. Codes are twice the floats. A tensor's own scale is not in its blocks.
struct nvfp4 : block_traits<format_id::nvfp4, 64, 36> {
  static constexpr const char* name = "NVFP4";
  static constexpr bool halves_differ = true;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    using namespace detail;
    // As F16 bits, an E4M3 number is 256 times smaller. The pattern of its NaN stands for zero.
    const auto scale = [](std::uint32_t byte) { return byte == 0x7f ? 0 : from_f16((byte & 0x7f) << 7) * 128; };
    const auto scales = field<0, 2>(block, g);
    code_group split{};
    set_levels(split, wide_field<4, 16>(block, g), fp4_levels());
    const auto& c = split.codes;
    return {{c[0], c[1], c[4], c[5], c[2], c[3], c[6], c[7]}, {scale(scales & 255), scale(scales >> 8)}, {}};
  }
};

}  // namespace moraine::format
