// The summary of logits that goes to the host with them.
#pragma once

#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// A warp takes a run.
MORAINE_KERNEL void find_peaks_kernel(op::find_peaks op) {
  ptx::await_earlier();
  const int runs = logit_view::runs(op.columns), row = warp_in_grid() / runs;
  if (row >= op.rows) return;
  const int first = warp_in_grid() % runs * logit_view::run + lane_id();
  float peak = -INFINITY;
  MORAINE_UNROLL
  for (int i = 0; i < logit_view::run; i += warp_size) {
    const float logit = op.logits[at(row, op.columns) + min(first + i, op.columns - 1)];
    peak = fmaxf(peak, isfinite(logit) ? logit : INFINITY);
  }
  peak = lane_max(peak);
  if (lane_id() == 0) op.peaks[warp_in_grid()] = peak;
}

}  // namespace moraine::detail::cuda
