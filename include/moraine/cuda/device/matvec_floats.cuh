// Float weights times the tokens of a window.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/matvec_shapes.hpp"

namespace moraine::detail::cuda {

template <float_format Format>
__device__ __forceinline__ float unit_dot(const packed_bytes<16>& weights, const float* in) {
  float dot = 0;
  MORAINE_UNROLL
  for (int i = 0; i < matvec_floats_shape::unit(Format::id); i += 4) {
    const quad x = quad::load(in + i);
    MORAINE_UNROLL
    for (int j = 0; j < 4; ++j) dot += Format::value(weights, i + j) * x.v[j];
  }
  return dot;
}

/// `lanes`, a power of two, share each row. Units past the end are read as the last and not counted, so no load waits
/// on a branch.
template <float_format Format, int Chunk, class Epilogue>
__global__ void __launch_bounds__(matvec_floats_shape::threads) matvec_floats(product p, int lanes, Epilogue finish) {
  using shape = matvec_floats_shape;
  constexpr int width = shape::unit(Format::id);
  if (p.work.tiles) ptx::await_earlier();
  const block_tile tile(p, Chunk);
  if (!tile.weights) return;
  const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1), units = p.in.columns / width;
  const int row = (blockIdx.x * (shape::threads >> shift)) + (threadIdx.x >> shift);
  const int read_row = min(row, p.weights.rows - 1);

  float sums[Chunk] = {};
  MORAINE_NO_UNROLL
  for (int first = 0; first < units; first += shape::depth * lanes) {
    const auto unit = [&](int i) { return first + i * lanes + lane; };
    packed_bytes<16> held[shape::depth];
    MORAINE_UNROLL
    for (int i = 0; i < shape::depth; ++i) {
      held[i] = ptx::load_weights<16>(tile.weights + at(read_row, p.row_bytes) + 16 * min(unit(i), units - 1));
    }
    if (first == 0) ptx::await_earlier();
    MORAINE_UNROLL
    for (int c = 0; c < Chunk; ++c) {
      const float* in = p.in.values + at(tile.input_row(c), p.in.columns);
      MORAINE_UNROLL
      for (int i = 0; i < shape::depth; ++i) {
        const float dot = unit_dot<Format>(held[i], in + min(unit(i), units - 1) * width);
        sums[c] += unit(i) < units ? dot : 0;
      }
    }
  }

  __shared__ float of_warp[Chunk][shape::threads / warp_size];
  MORAINE_UNROLL
  for (int c = 0; c < Chunk; ++c) {
    for (int step = 1; step < min(lanes, warp_size); step *= 2) sums[c] += __shfl_xor_sync(all_lanes, sums[c], step);
    if (lanes > warp_size && lane_id() == 0) of_warp[c][warp_id()] = sums[c];
  }
  if (lanes > warp_size) __syncthreads();
  if (lane != 0 || row != read_row) return;
  MORAINE_UNROLL
  for (int c = 0; c < Chunk; ++c) {
    for (int warp = 1; warp < lanes / warp_size; ++warp) sums[c] += of_warp[c][warp_id() + warp];
    if (c < tile.count) finish(tile.first + c, row, sums[c]);
  }
}

}  // namespace moraine::detail::cuda
