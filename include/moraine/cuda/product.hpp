// What every product kernel is given.
#pragma once

#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

/// The weights of a row that a thread takes at a time in the file's layout.
MORAINE_INLINE constexpr int piece_width(int block_weights) { return block_weights == 256 ? 256 : 128; }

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

  constexpr bool windowed() const { return work.chunk <= matvec_chunk; }
};

}  // namespace moraine::detail::cuda
