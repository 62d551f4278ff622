// A format that Moraine lacks. This one definition serves all of its kernels, on the CPU and on the GPU.
#ifndef EXAMPLE_Q1_0_HPP  // Not `#pragma once`: as an extra format of the engine, this file is copied.
#define EXAMPLE_Q1_0_HPP

#include <moraine/format/concepts.hpp>

namespace moraine::format {

/// GGUF's type 41 has 128 weights in 18 bytes: an F16 scale, then a bit for each. 1 means +scale, and 0 means -scale.
struct q1_0 : block_traits<format_id{41}, 128, 18> {
  static constexpr const char* name = "Q1_0";

  /// The 32 weights of group `g`, as int8 codes and a scale.
  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* /*book*/) {
    const float scale = f16_field<0>(block);
    const std::uint32_t bits = field<2, 4>(block, g);
    code_group out{.codes = {}, .scale = {scale, scale}, .offset = {}};
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const std::uint32_t ones = ((bits >> (4 * i) & 15) * 0x00204081) & 0x01010101;  // Four bits, one in each byte.
      out.codes[i] = ~(ones * 0xfe);
    }
    return out;
  }
};

static_assert(block_format<q1_0>);

}  // namespace moraine::format

#endif
