// How Gated DeltaNet's kernels are cut into blocks.
#pragma once

#include "moraine/core/fused_ops.hpp"
#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

inline constexpr int delta_size = 128;

/// See block/delta_records.cuh.
struct delta_chunk_shape {
  static constexpr int tokens = 32, warps = 4;
  static constexpr int head_bytes = 2 * tokens * delta_size, record_bytes = 2 * 3 * 16 * warp_size + 2 * 4 * tokens;
  /// Shared memory: of a warp that solves, and of a block that walks.
  static constexpr int square_bytes = 4 * tokens * (tokens + 8), walk_bytes = 3 * head_bytes + 2 * record_bytes;

  /// What the first kernel leaves of a chunk.
  MORAINE_INLINE static constexpr int bytes(op::delta_shape shape) {
    return shape.channels() / delta_size * head_bytes + shape.value_heads * record_bytes;
  }
};

constexpr launches launches_of(const op::delta_span& op, target /*gpu*/) {
  using shape = delta_chunk_shape;
  const op::delta_shape& sizes = op.prepare.shape;
  const int threads = shape::warps * warp_size,
            solvers = std::min(ceil_div(sizes.value_heads, sizes.key_heads), shape::warps);
  return {{sizes.key_heads, ceil_div(op.prepare.batch.rows, shape::tokens), threads, solvers * shape::square_bytes},
          {delta_size / (16 * shape::warps), sizes.value_heads, threads, shape::walk_bytes}};
}

constexpr std::size_t workspace_bytes(const op::delta_span& op, target /*gpu*/) {
  return at(ceil_div(op.prepare.batch.rows, delta_chunk_shape::tokens), delta_chunk_shape::bytes(op.prepare.shape));
}

constexpr launches launches_of(const op::delta_prepare& op, target /*gpu*/) {
  auto shape = by_warps(op.batch.rows, std::min(op.batch.rows, 8));
  shape.y = op.shape.channels() / delta_size;
  return shape;
}

inline constexpr int delta_step_columns = 8;  ///< Of the state, for each warp of the recurrent kernel.

constexpr launches launches_of(const op::delta_scan& op, target /*gpu*/) {
  auto shape = by_warps(at(op.shape.value_heads, delta_size / delta_step_columns));
  shape.y = possible_runs(op.batch);
  return shape;
}

inline constexpr int delta_step_warps = 16;

constexpr launches launches_of(const op::delta_step& op, target /*gpu*/) {
  return launch_shape{op.prepare.shape.value_heads, possible_runs(op.prepare.batch), delta_step_warps * warp_size};
}

constexpr launches launches_of(const op::gated_norm& op, target /*gpu*/) {
  return by_warps(at(op.out.rows, op.out.columns / delta_size));
}

}  // namespace moraine::detail::cuda
