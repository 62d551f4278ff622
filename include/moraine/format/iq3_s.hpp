#pragma once

#include "moraine/format/detail/codebooks.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, 64 low index bytes, 8 of ninth bits, 32 of signs, and a 4-bit multiplier for each group.
struct iq3_s : block_traits<format_id::iq3_s, 256, 110> {
  static constexpr const char* name = "IQ3_S";
  using codebook = detail::iq3_s_book;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    using namespace detail;
    auto out = scaled_group(f16_field<0>(block) * odd(bits(field<106, 1>(block, g / 2), g % 2 * 4, 4)));
    const auto low = wide_field<2, 8>(block, g);
    const auto high = field<66, 1>(block, g), signs = field<74, 4>(block, g);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const auto magnitudes = book[joined_bytes(low[i / 4], spread(bits(high, i / 4 * 4, 4)), i % 4)];
      out.codes[i] = magnitudes ^ (nibble_masks(signs, i) & ~each_byte);  // This negates odd numbers.
    }
    return out;
  }
};

}  // namespace moraine::format
