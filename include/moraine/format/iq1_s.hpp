#pragma once

#include "moraine/format/detail/codebooks.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, 32 low index bytes, and a word for each group: high index bits, multiplier and shift.
struct iq1_s : block_traits<format_id::iq1_s, 256, 50> {
  static constexpr const char* name = "IQ1_S";
  using codebook = detail::iq1_book;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    using namespace detail;
    const auto low = field<2, 4>(block, g), word = field<34, 2>(block, g);
    auto out = scaled_group(f16_field<0>(block) * odd(bits(word, 12, 3)) * 0.125F);
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i)
      set_shifted_run(out, i, book, bits(low, 8 * i, 8) | bits(word, 3 * i, 3) << 8, word >> 15);
    return out;
  }
};

}  // namespace moraine::format
