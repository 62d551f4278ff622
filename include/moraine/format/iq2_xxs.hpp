#pragma once

#include "moraine/format/detail/iq2_runs.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, then two words for each group: four indices; four sets of seven signs and a multiplier.
struct iq2_xxs : block_traits<format_id::iq2_xxs, 256, 66> {
  static constexpr const char* name = "IQ2_XXS";
  using codebook = detail::iq2_runs<detail::iq2_xxs_book, 7>;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    using namespace detail;
    const auto words = wide_field<2, 8>(block, g);
    auto out = scaled_group(f16_field<0>(block) * odd(words[1] >> 28) * 0.125F);
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      codebook::set(out, i, book, byte_of(words[0], i), bits(words[1], 7 * i, 7));
    }
    return out;
  }
};

}  // namespace moraine::format
