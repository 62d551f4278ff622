#pragma once

#include "moraine/format/concepts.hpp"

namespace moraine::format {

/// An F16 scale, then the 32 codes.
struct q8_0 : block_traits<format_id::q8_0, 32, 34> {
  static constexpr const char* name = "Q8_0";

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int /*g*/, const std::uint32_t* /*book*/) {
    using namespace detail;
    auto out = scaled_group(f16_field<0>(block));
    const auto codes = wide_field<2, 32>(block);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) out.codes[i] = codes[i];
    return out;
  }
};

}  // namespace moraine::format
