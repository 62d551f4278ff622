// Reading a row's predecessors, across the start of its batch.
#pragma once

#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// Row `back` rows before `row` in its run, or else in the `depth` rows of history before that run.
__device__ __forceinline__ const float* earlier_row(const float* rows, state_view history, int depth, int channels,
                                                    int row, row_info info, int back) {
  return back <= info.offset ? rows + at(row - back, channels)
                             : history.of(info.sequence) + at(depth - back + info.offset, channels);
}

/// A causal convolution of four channels. `weights` is (channels, taps).
__device__ __forceinline__ quad convolve(const float* rows, state_view history, const float* weights, int channels,
                                         int taps, int dilation, int row, row_info info, int channel) {
  const auto input = [&](int tap) {
    return quad::load(
        earlier_row(rows, history, (taps - 1) * dilation, channels, row, info, (taps - 1 - tap) * dilation) + channel);
  };
  weights += at(channel, taps);
  quad sum{};
  if (taps == 4) {  // As in every published model. A channel's taps are then one load.
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) sum.v[i % 4] += quad::load(weights + i % 4 * 4).v[i / 4] * input(i / 4).v[i % 4];
    return sum;
  }
  for (int tap = 0; tap < taps; ++tap) {
    sum = sum + input(tap) * quad{weights[tap], weights[taps + tap], weights[2 * taps + tap], weights[3 * taps + tap]};
  }
  return sum;
}

}  // namespace moraine::detail::cuda
