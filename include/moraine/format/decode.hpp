// Turns stored weights into floats on the host.
#pragma once

#include <span>
#include <type_traits>

#include "moraine/format/f8_e4m3.hpp"
#include "moraine/format/list.hpp"

namespace moraine {

/// The `book` argument of `Format::unpack` on the host.
template <block_format Format>
MORAINE_INLINE const std::uint32_t* host_codebook() {
  if constexpr (std::is_void_v<typename Format::codebook>) {
    return nullptr;
  } else {
    return Format::codebook::table.word;
  }
}

/// Decodes whole blocks in the file's layout.
template <float_format Format>
void decode(const std::byte* blocks, std::span<float> out) {
  for (std::size_t i = 0; i < out.size(); ++i) {
    out[i] = Format::value(detail::load_bytes<Format::block_bytes>(blocks + i * Format::block_bytes), 0);
  }
}

template <block_format Format>
void decode(const std::byte* blocks, std::span<float> out) {
  constexpr int groups = Format::weights_per_block / group_size;
  for (std::size_t g = 0; g < out.size() / group_size; ++g) {
    const adjacent_bytes<1> block{blocks + g / groups * Format::block_bytes};
    const code_group group = Format::unpack(block, g % groups, host_codebook<Format>());
    const auto codes = detail::same_bits<std::array<std::int8_t, group_size>>(std::to_array(group.codes));
    for (int i = 0; i < group_size; ++i) {
      const float scaled = group.scale[i / 16] * codes[i];
      out[g * group_size + i] = Format::has_offset ? scaled + group.offset[i / 16] : scaled;
    }
  }
}

/// Exactly, where `unpack` rounds.
template <detail::trellis_format Format>
void decode(const std::byte* blocks, std::span<float> out) {
  for (std::size_t b = 0; b < out.size() / Format::weights_per_block; ++b)
    Format::decode_block(blocks + b * Format::block_bytes, &out[b * Format::weights_per_block]);
}

/// The same for a format known at run time, which must be in the list or F8_E4M3. Compiled once, in kernels/cpu.
void decode(format_id id, const std::byte* blocks, std::span<float> out);

}  // namespace moraine
