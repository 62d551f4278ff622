// How Gated DeltaNet's kernels are cut into blocks.
#pragma once

#include "moraine/core/fused_ops.hpp"
#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

inline constexpr int delta_size = 128;

struct delta_chunk_shape {
  static constexpr int tokens = 32;
  /// What the first kernel leaves for a chunk of a head: two (tokens, tokens) matrices and two vectors.
  static constexpr int record_floats = 2 * tokens * tokens + 2 * tokens;
  static constexpr int head_floats = tokens * (delta_size + 10), matrix_stride = tokens + 8;
  static constexpr int stage_floats = 2 * (head_floats + tokens * (matrix_stride + 1));
  static constexpr int warps = 4, warp_columns = 16;
  static constexpr int shared_bytes = 2 * stage_floats * 4;

  /// It needs TF32 tensor cores.
  static constexpr bool suits(const op::delta_scan& op, target gpu) {
    return gpu.architecture >= 80 && op.batch.one_run && op.batch.rows > max_step_rows;
  }
};
static_assert(delta_chunk_shape::shared_bytes <= shared_limit(86));

inline constexpr int delta_step_columns = 8;  ///< Of the state, for each warp of the recurrent kernel.

/// A warp takes one head of several rows, so that it reads each input once.
struct delta_run_shape {
  static constexpr int rows = 8, taps = 4;

  static constexpr bool suits(const op::delta_prepare& op) {
    return op.batch.one_run && op.batch.rows > max_step_rows && op.taps == taps;
  }
};

constexpr launches launches_of(const op::delta_prepare& op, target /*gpu*/) {
  if (delta_run_shape::suits(op)) {
    auto shape = by_warps(op.shape.channels() / delta_size);
    shape.y = ceil_div(op.batch.rows, delta_run_shape::rows);
    return shape;
  }
  auto shape = by_warps(op.batch.rows, std::min(op.batch.rows, 8));
  shape.y = op.shape.channels() / delta_size;
  return shape;
}

constexpr launches launches_of(const op::delta_scan& op, target gpu) {
  using chunked = delta_chunk_shape;
  const int heads = op.shape.value_heads;
  if (!chunked::suits(op, gpu)) {
    auto shape = by_warps(at(heads, delta_size / delta_step_columns));
    shape.y = possible_runs(op.batch);
    return shape;
  }
  return {by_warps(at(ceil_div(op.batch.rows, chunked::tokens), heads), chunked::warps),
          {heads, delta_size / (chunked::warps * chunked::warp_columns), chunked::warps * warp_size,
           chunked::shared_bytes}};
}

constexpr std::size_t workspace_bytes(const op::delta_scan& op, target gpu) {
  using chunked = delta_chunk_shape;
  if (!chunked::suits(op, gpu)) return 0;
  return at(ceil_div(op.batch.rows, chunked::tokens), op.shape.value_heads) * chunked::record_floats * sizeof(float);
}

inline constexpr int delta_step_warps = 16;

constexpr launches launches_of(const op::delta_step& op, target /*gpu*/) {
  return launch_shape{op.prepare.shape.value_heads, possible_runs(op.prepare.batch), delta_step_warps * warp_size};
}

constexpr launches launches_of(const op::gated_norm& op, target /*gpu*/) {
  return by_warps(at(op.out.rows, op.out.columns / delta_size));
}

}  // namespace moraine::detail::cuda
