// What every product kernel is given.
#pragma once

#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

/// The weights of a row that a thread takes at a time in the file's layout.
MORAINE_INLINE constexpr int piece_width(int block_weights) { return block_weights == 256 ? 256 : 128; }

template <class Format>
concept has_codebook = !std::is_void_v<typename Format::codebook>;

template <class Format>
constexpr int codebook_bytes() {
  if constexpr (has_codebook<Format>) {
    return sizeof(Format::codebook::table);
  } else {
    return 0;
  }
}

/// The scales and offsets of a group of weights.
template <class Format>
inline constexpr int terms_of = (Format::halves_differ ? 2 : 1) * (Format::has_offset ? 2 : 1);

/// A matrix times some tokens. Without `work.tiles`, tile y is tokens [y * chunk, (y + 1) * chunk) of `in`.
struct product {
  /// Up to here a chunk is bound by memory, and beyond it runs on tensor cores.
  static constexpr int matvec_chunk = 4;

  matrix_view weights;  ///< With tiles, `data` is unused.
  int block_weights, row_bytes;
  std::int64_t offset;  ///< Into each tile's expert.
  op::tile_list work;
  activations in;
  const float* gate_up = nullptr;  ///< As in `op::expert_down`. `in` then gives only the sizes.
  int terms = 0, shared_room = 0;  ///< For the tile layout: `terms_of`, and the bytes that the codebook leaves a block.
  bool independent = false;        ///< Of the kernel just before. See `ptx::await_inputs`.

  constexpr bool windowed() const { return work.chunk <= matvec_chunk; }
};

}  // namespace moraine::detail::cuda
