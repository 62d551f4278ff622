#pragma once

#include "moraine/format/detail/iq2_runs.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, 16 bits for each run of 8 (a 9-bit index, seven signs), and a 4-bit multiplier for each half group.
struct iq2_xs : block_traits<format_id::iq2_xs, 256, 74> {
  static constexpr const char* name = "IQ2_XS";
  static constexpr bool halves_differ = true;
  using codebook = detail::iq2_runs<detail::iq2_xs_book, 7>;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    using namespace detail;
    auto out = iq2_scales(f16_field<0>(block), field<66, 1>(block, g));
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const auto run = field<2, 2>(block, 4 * g + i);
      codebook::set(out, i, book, bits(run, 0, 9), run >> 9);
    }
    return out;
  }
};

}  // namespace moraine::format
