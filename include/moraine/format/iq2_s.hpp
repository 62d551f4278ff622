#pragma once

#include "moraine/format/detail/codebooks.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, 32 low index bytes, 32 of signs, 8 of high index bits, and a 4-bit multiplier for each half group.
struct iq2_s : block_traits<format_id::iq2_s, 256, 82> {
  static constexpr const char* name = "IQ2_S";
  static constexpr bool halves_differ = true;
  using codebook = detail::iq2_s_book;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    using namespace detail;
    auto out = iq2_scales(f16_field<0>(block), field<74, 1>(block, g));
    const auto low = field<2, 4>(block, g), signs = field<34, 4>(block, g), high = field<66, 1>(block, g);
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      set_signed_run(out, i, entry_of_8(book, bits(low, 8 * i, 8) | bits(high, 2 * i, 2) << 8), signs >> (8 * i));
    }
    return out;
  }
};

}  // namespace moraine::format
