// How the kernels of a picture's encoder are cut into blocks.
#pragma once

#include "moraine/core/patch_ops.hpp"
#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

/// A block multiplies `side` patches by as many rows of weights, `step` columns at a time. Each warp has a quarter.
struct patch_linear_shape {
  static constexpr int side = 128, step = 32, stages = 3, threads = 128;
  static constexpr int line_bytes = 2 * step, stage_bytes = 2 * side * line_bytes;
};

/// A block takes `queries` queries of one head through all keys, `keys` at a time.
struct patch_attention_shape {
  static constexpr int queries = 128, keys = 64, stages = 2, threads = 128;
  static constexpr int line_bytes = 144;  ///< An odd number of 16 bytes keeps ldmatrix free of conflicts.
  static constexpr int stage_bytes = 2 * keys * line_bytes;
};

static_assert(patch_attention_shape::line_bytes >= 2 * op::patch_heads::largest);

constexpr launches launches_of(const op::cut_patches& op, target /*gpu*/) {
  return by_fours(op.out.rows, op.out.columns);
}

constexpr launches launches_of(const op::sample_positions& op, target /*gpu*/) {
  return by_fours(op.grid.count(), op.width);
}

constexpr launches launches_of(const op::layer_norm& op, target /*gpu*/) { return by_warps(op.out.rows); }

/// The first rounds the weights to F16, with a thread for each four or for each block of them.
constexpr launches launches_of(const op::patch_linear& op, target /*gpu*/) {
  using shape = patch_linear_shape;
  const matrix_view& m = op.weights;
  const std::int64_t threads = at(m.rows, m.columns) / (is_float(m.format) ? 4 : group_size);
  return {{m.format == format_id::f16 ? 0 : ceil_div<std::int64_t>(threads, 256)},
          {ceil_div(m.rows, shape::side), ceil_div(op.in.rows, shape::side), shape::threads,
           shape::stages * shape::stage_bytes}};
}

/// A thread has two pairs of each head, of the queries, the keys or the values.
constexpr launches launches_of(const op::split_heads& op, target /*gpu*/) {
  return launch_shape{by_fours(op.in.rows, op.out.size).x, 3};
}

constexpr launches launches_of(const op::attend_patches& op, target /*gpu*/) {
  using shape = patch_attention_shape;
  return launch_shape{ceil_div(op.out.rows, shape::queries), op.in.heads, shape::threads,
                      shape::stages * shape::stage_bytes};
}

}  // namespace moraine::detail::cuda
