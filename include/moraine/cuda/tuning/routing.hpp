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
constexpr launches launches_of(const op::order_ahead& /*op*/, target /*gpu*/) { return launch_shape{1, 1, warp_size}; }

/// Just short of filling the link, since a full one stalls the kernels that run beside it. On 48 multiprocessors of an
/// H200 at 55 GB/s, 8 blocks decode 129 tokens a second, 16 blocks 124 and 32 blocks 107.
constexpr launches launches_of(const op::fetch_ahead& op, target /*gpu*/) {
  constexpr double block_rate = 6.5e9;
  return launch_shape{2 + static_cast<int>(op.link_rate / block_rate), 1, 128};
}

/// Bytes of weights a second that a multiprocessor unpacks in a step: on 48 of an H200.
inline constexpr double unpacking_rate = 35e9;

/// The most of the L2 cache to fill while misses are served: the other half is for the hits and for activations. It
/// gains nothing where products are bound by instructions (0.5% slower on 48 multiprocessors of an H200), and is
/// untested on a card that is bound by its memory.
constexpr int warming_bytes(target gpu, int cache_bytes, double bytes_per_second) {
  return bytes_per_second < gpu.multiprocessors * unpacking_rate ? cache_bytes / 2 : 0;
}

constexpr launches launches_of(const op::warm_cache& /*op*/, target gpu) {
  return launch_shape{gpu.multiprocessors, 1, 128};
}

/// Few threads, since they hold their places for as long as the CPU takes.
constexpr launches launches_of(const op::collect_results& op, target /*gpu*/) { return launch_shape{op.pairs, 1, 128}; }

}  // namespace moraine::detail::cuda
