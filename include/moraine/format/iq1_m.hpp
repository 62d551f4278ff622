#pragma once

#include "moraine/format/detail/codebooks.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// 32 low index bytes, a nibble for each run of 8 (high index bits, shift), and four words of 3-bit multipliers.
/// The top nibbles of those words make up the F16 scale.
struct iq1_m : block_traits<format_id::iq1_m, 256, 56> {
  static constexpr const char* name = "IQ1_M";
  static constexpr bool halves_differ = true;
  using codebook = detail::iq1_book;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    using namespace detail;
    const auto words = wide_field<48, 8>(block);
    const float d = from_f16(bits(words[0], 12, 4) | bits(words[0], 28, 4) << 4 | bits(words[1], 12, 4) << 8 |
                             bits(words[1], 28, 4) << 12);
    const auto multipliers = field<48, 2>(block, g / 2) >> (g % 2 * 6);
    code_group out{{}, {d * odd(bits(multipliers, 0, 3)) * 0.125F, d * odd(bits(multipliers, 3, 3)) * 0.125F}, {}};
    const auto low = field<0, 4>(block, g), high = field<32, 2>(block, g);
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      set_shifted_run(out, i, book, bits(low, 8 * i, 8) | bits(high, 4 * i, 3) << 8, bits(high, 4 * i + 3, 1));
    }
    return out;
  }
};

}  // namespace moraine::format
