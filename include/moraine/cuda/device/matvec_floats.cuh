// Float weights times the tokens of a step.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/tuning/matvec.hpp"

namespace moraine::detail::cuda {

/// `lanes`, a power of two, share each few rows. Units past the end are read as the last and not counted, so no load
/// waits on a branch.
template <float_format Format, int Chunk, class Epilogue>
__global__ void __launch_bounds__(matvec_floats_shape::threads) matvec_floats(product p, int lanes, Epilogue finish) {
  using shape = matvec_floats_shape;
  constexpr int width = shape::unit(Format::id), rows = shape::rows(Chunk), results = rows * Chunk;
  if (p.work.tiles) ptx::await_earlier();
  const block_tile tile(p, Chunk);
  if (!tile.weights) return;
  const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1), units = p.in.columns / width;
  const int first_row = (blockIdx.x * (shape::threads >> shift) + (threadIdx.x >> shift)) * rows;

  float sums[results] = {};  // (Chunk, rows)
  MORAINE_NO_UNROLL
  for (int first = 0; first < units; first += shape::depth * lanes) {
    const auto unit = [&](int i) { return min(first + i * lanes + lane, units - 1); };
    packed_bytes<16> held[shape::depth][rows];
    MORAINE_UNROLL
    for (int i = 0; i < shape::depth * rows; ++i) {
      const int row = min(first_row + i % rows, p.weights.rows - 1);
      held[i / rows][i % rows] = ptx::load_weights<16>(tile.weights + at(row, p.row_bytes) + 16 * unit(i / rows));
    }
    if (first == 0) ptx::await_earlier();
    MORAINE_UNROLL
    for (int i = 0; i < shape::depth; ++i) {
      float dots[results] = {};
      MORAINE_UNROLL
      for (int k = 0; k < Chunk * width; k += 4) {
        const int c = k / width;
        const quad x = quad::load(p.in.values + at(tile.input_row(c), p.in.columns) + unit(i) * width + k % width);
        MORAINE_UNROLL
        for (int j = 0; j < 4 * rows; ++j)
          dots[c * rows + j / 4] += Format::value(held[i][j / 4], k % width + j % 4) * x.v[j % 4];
      }
      MORAINE_UNROLL
      for (int j = 0; j < results; ++j) sums[j] += first + i * lanes + lane < units ? dots[j] : 0;
    }
  }

  __shared__ float of_warp[shape::threads / warp_size][results];
  for (int step = 1; step < min(lanes, warp_size); step *= 2) {
    MORAINE_UNROLL
    for (float& each : sums) each += __shfl_xor_sync(all_lanes, each, step);
  }
  if (lanes > warp_size) {
    MORAINE_UNROLL
    for (int j = 0; j < results; ++j) of_warp[warp_id()][j] = sums[j];
    __syncthreads();
  }
  // All of a row's first 32 lanes have the sums, and share out the stores.
  MORAINE_NO_UNROLL
  for (int j = lane; j < results; j += min(lanes, warp_size)) {
    float sum = 0;
    MORAINE_UNROLL
    for (int k = 0; k < results; ++k) sum = k == j ? sums[k] : sum;
    for (int warp = 1; warp < lanes / warp_size; ++warp) sum += of_warp[warp_id() + warp][j];
    if (j / rows < tile.count && first_row + j % rows < p.weights.rows)
      finish(tile.first + j / rows, first_row + j % rows, with_terms(p, tile.weights, first_row + j % rows, sum));
  }
}

}  // namespace moraine::detail::cuda
