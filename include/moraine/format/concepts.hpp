// What kernels ask of a storage format. One definition serves the GPU and the CPU.
#pragma once

#include "moraine/core/tensor.hpp"
#include "moraine/format/bytes.hpp"

namespace moraine {

/// 32 weights. Those of half h are `scale[h] * code + offset[h]`.
/// A scale has at most 22 significant bits, which lets kernels turn integer sums into floats for free.
struct code_group {
  std::uint32_t codes[8];  ///< int8, four to a word
  float scale[2];
  float offset[2];
};

/// Defaults for a quantized format to inherit.
template <format_id Id, int Weights, int Bytes>
struct block_traits {
  static constexpr format_id id = Id;
  static constexpr int weights_per_block = Weights;
  static constexpr int block_bytes = Bytes;
  static constexpr bool halves_differ = false;  ///< Whether scale and offset can change after 16 weights.
  static constexpr bool has_offset = false;
  using codebook = void;  ///< Or a type whose `table.word` is the `book` that `unpack` gets.
};

template <class F>
concept stored_format = requires {
  { F::id } -> std::same_as<const format_id&>;
  { F::name } -> std::same_as<const char* const&>;
  { F::weights_per_block } -> std::same_as<const int&>;
  { F::block_bytes } -> std::same_as<const int&>;
};

/// A quantized format. `unpack` yields one group of a block.
template <class F>
concept block_format = stored_format<F> && 256 % F::weights_per_block == 0 && F::weights_per_block >= group_size &&
                       requires(const adjacent_bytes<1>& block, int group, const std::uint32_t* book) {
                         { F::unpack(block, group, book) } -> std::same_as<code_group>;
                         { F::halves_differ || F::has_offset } -> std::same_as<bool>;
                         typename F::codebook;
                       };

/// A format of plain floats. `value` yields weight `index` of some bytes.
template <class F>
concept float_format = stored_format<F> && F::weights_per_block == 1 && requires(const packed_bytes<16>& bytes) {
  { F::value(bytes, 0) } -> std::same_as<float>;
};

template <stored_format Format>
MORAINE_INLINE constexpr std::int64_t row_bytes(int columns) {
  return detail::at(columns / Format::weights_per_block, Format::block_bytes);
}

namespace detail {

MORAINE_INLINE code_group scaled_group(float scale, float offset = 0) { return {{}, {scale, scale}, {offset, offset}}; }

}  // namespace detail
}  // namespace moraine
