#pragma once

#include "moraine/format/detail/codebooks.hpp"
#include "moraine/format/detail/shared_fields.hpp"

namespace moraine::format {

/// An F16 scale, 64 indices of runs of 4, and a word for each group: four sets of seven signs and a multiplier.
struct iq3_xxs : block_traits<format_id::iq3_xxs, 256, 98> {
  static constexpr const char* name = "IQ3_XXS";
  using codebook = detail::iq3_xxs_book;

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    using namespace detail;
    const auto word = field<66, 4>(block, g);
    auto out = scaled_group(f16_field<0>(block) * odd(word >> 28) * 0.25F);
    const auto indices = wide_field<2, 8>(block, g);
    const auto entry = [&](int i) { return book[byte_of(indices[i / 4], i % 4)]; };
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      set_signed_run(out, i, {entry(2 * i), entry(2 * i + 1)}, bits(word, 7 * i, 7));
    }
    return out;
  }
};

}  // namespace moraine::format
