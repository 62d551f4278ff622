// How the kernels that route pairs and bring in missing experts are cut into blocks.
#pragma once

#include "moraine/core/fused_ops.hpp"
#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

constexpr launches launches_of(const op::route& op, target /*gpu*/) { return by_warps(op.rows); }
constexpr launches launches_of(const op::sort_pairs& op, target /*gpu*/) {
  return launch_shape{ceil_div(op.pairs, 256)};
}

constexpr launches launches_of(const op::combine& op, target /*gpu*/) {
  return launch_shape{op.rows, op.rows <= max_step_rows || !op.places ? ceil_div(op.width, 512) : 1,
                      op.bf16_results ? 160 : 128};
}

constexpr launches launches_of(const op::post_misses& /*op*/, target /*gpu*/) {
  return launch_shape{1, 1, max_step_pairs};
}

/// Enough loads in flight to fill the link, and few enough blocks to leave the GPU to the hits.
constexpr launches launches_of(const op::fetch_experts& /*op*/, target /*gpu*/) { return launch_shape{32}; }
constexpr launches launches_of(const op::collect_results& op, target /*gpu*/) { return launch_shape{op.pairs, 1, 640}; }

}  // namespace moraine::detail::cuda
