#pragma once

#include "moraine/format/detail/iq2_runs.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, 32 low index bytes, 32 of signs, 8 of high index bits, and a 4-bit multiplier for each half group.
struct iq2_s : block_traits<format_id::iq2_s, 256, 82> {
  static constexpr const char* name = "IQ2_S";
  static constexpr bool halves_differ = true;
  using codebook = detail::iq2_runs<detail::iq2_s_book, 8>;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    using namespace detail;
    auto out = iq2_scales(f16_field<0>(block), field<74, 1>(block, g));
    const auto low = field<2, 4>(block, g), signs = field<34, 4>(block, g), high = field<66, 1>(block, g);
    const auto high_bytes = byte_bits((high & 15) * 0x41 | (high & 0xf0) * 0x41000, 0, 2);
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) codebook::set(out, i, book, joined_bytes(low, high_bytes, i), byte_of(signs, i));
    return out;
  }
};

}  // namespace moraine::format
