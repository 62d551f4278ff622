// How the kernels of core/plain_ops.hpp are cut into blocks.
#pragma once

#include "moraine/core/plain_ops.hpp"
#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

/// A block's rows and tokens, a warp's, the columns of a stage, and how many stages and blocks share a multiprocessor.
struct plain_policy {
  int rows, tokens, warp_rows, warp_tokens, step, stages, blocks;

  MORAINE_INLINE constexpr int threads() const { return rows / warp_rows * (tokens / warp_tokens) * warp_size; }
  MORAINE_INLINE constexpr int stage_bytes() const { return (rows + tokens) * step; }
};

/// Int8 TOPS of a dense product on 48 and on 132 multiprocessors of an H200: 339 and 881. Warps of 64 x 32 gave 246 and
/// 652, and blocks of 256 rows 330 and 868. A fourth stage gains 3%, but would leave a GeForce card one block.
inline constexpr plain_policy plain_tiling{
    op::plain_matrix::band, op::plain_linear::chunk, 64, 64, op::plain_matrix::step, 3, 2};

/// The fewest tokens that must share a matrix for its rewriting to pay. That takes 77 ps a weight on one multiprocessor
/// of an H200, or else the time to move 2.3 bytes, and each token then saves about 1 ps.
constexpr int least_plain_tokens(int multiprocessors, double bytes_per_second) {
  return std::clamp(static_cast<int>(2.3e12 / bytes_per_second * multiprocessors), 64, 1024);
}

/// Blocks that run together share this many tiles of tokens, so that both operands stay in a small L2 cache.
inline constexpr int plain_raster = 8;

constexpr launch_shape plain_launch(const op::plain_linear& op, plain_policy policy = plain_tiling) {
  return {at(ceil_div(op.weights.rows, policy.rows), plain_raster), ceil_div(op.work.count, plain_raster),
          policy.threads(), policy.stages * policy.stage_bytes()};
}

/// A thread turns one run, and a block has `height` whole rows in each of its `rounds`.
struct turn_shape {
  static constexpr int most_rounds = 8, most_height = 64;
  int runs, height, rounds;

  constexpr turn_shape(int columns, int wanted_rounds)
      : runs(turned_width(columns) / group_size),
        height(std::clamp(320 / runs, 1, most_height)),
        rounds(wanted_rounds) {}

  constexpr launch_shape launch(int rows, int matrices) const {
    return {ceil_div(rows, height * rounds), matrices, round_up(height * runs, warp_size)};
  }
};

/// Rounds share a block's copy of the codebook, as long as they leave blocks enough.
constexpr turn_shape shape_of(const op::rewrite& op, target gpu) {
  const std::int64_t blocks = turn_shape(op.weights.columns, 1).launch(op.weights.rows, 1).x * op.count;
  return {op.weights.columns,
          static_cast<int>(std::clamp<std::int64_t>(blocks / (16 * gpu.multiprocessors), 1, turn_shape::most_rounds))};
}

constexpr launches launches_of(const op::rewrite& op, target gpu) {
  return shape_of(op, gpu).launch(op.weights.rows, op.count);
}
constexpr launches launches_of(const op::turn& op, target /*gpu*/) {
  return turn_shape(op.rows.columns, 1).launch(op.rows.rows, 1);
}
constexpr launches launches_of(const op::plain_linear& op, target /*gpu*/) { return plain_launch(op); }

}  // namespace moraine::detail::cuda
