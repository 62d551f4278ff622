// Sparse attention's choice of blocks: scores on tensor cores, then an exact radix selection for each row.
#pragma once

#include <cub/block/block_scan.cuh>

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/shapes.hpp"
#include "moraine/cuda/warp/head_scores.cuh"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// A warp scores 32 blocks for a tile of rows. Scores past a row's own blocks are written but never read.
MORAINE_KERNEL void __launch_bounds__(select_shape::warps* warp_size) score_blocks_kernel(op::select_blocks op) {
  constexpr int tiles = select_shape::warp_blocks / 8;
  const int tile_rows = select_shape::tile_rows(op.batch), first_row = blockIdx.y * tile_rows;
  const int last_row = min(first_row + tile_rows, op.batch.rows) - 1, size = op.keys.size;
  const row_info last = op.batch.info[last_row];
  const int blocks = (last.position + 1) >> op.keys.token_shift, first = warp_in_grid() * select_shape::warp_blocks;
  if (blocks <= op.budget || first >= blocks) return ptx::await_earlier();
  const int g = lane_id() / 4, t = lane_id() % 4;

  const std::uint16_t *keys[tiles], *queries[2];
  MORAINE_UNROLL
  for (int n = 0; n < tiles; ++n) {
    keys[n] = op.keys.find(last.sequence, 0, min(first + 8 * n + g, blocks - 1) << op.keys.token_shift).f16() + 8 * t;
  }
  MORAINE_UNROLL
  for (int h = 0; h < 2; ++h)
    queries[h] = op.queries + at(min(first_row + g + 8 * h, last_row), op.heads * size) + 8 * t;
  if (op.batch.rows <= max_step_rows && 64 * t < size) {
    MORAINE_UNROLL
    for (const auto* key : keys) ptx::prefetch_to_l2(key + 56 * t);
  }
  ptx::await_earlier();
  float totals[tiles][4] = {};
  MORAINE_UNROLL_4
  for (int head = 0; head < op.heads; ++head) {
    float scores[tiles][4] = {};
    MORAINE_UNROLL_4
    for (int d = 0; d < size; d += 32) {
      const uint4 upper = load_eight(queries[0] + head * size + d), lower = load_eight(queries[1] + head * size + d);
      MORAINE_UNROLL
      for (int n = 0; n < tiles; ++n) add_scores(scores[n], upper, lower, load_eight(keys[n] + d));
    }
    MORAINE_UNROLL
    for (int i = 0; i < 4 * tiles; ++i) totals[i / 4][i % 4] += fmaxf(scores[i / 4][i % 4], 0);
  }
  MORAINE_UNROLL
  for (int i = 0; i < 2 * tiles; ++i) {
    const int n = i / 2, h = i % 2, row = first_row + g + 8 * h;
    if (row > last_row) continue;
    *reinterpret_cast<float2*>(op.scores + at(row, op.score_stride()) + first + 8 * n + 2 * t) = {totals[n][2 * h],
                                                                                                  totals[n][2 * h + 1]};
  }
}

/// Scores are not negative, so their bits order them. Counting needs no list of candidates, however they cluster.
MORAINE_KERNEL void __launch_bounds__(select_shape::threads) choose_blocks_kernel(op::select_blocks op) {
  ptx::await_earlier();
  constexpr int threads = select_shape::threads, digit_bits = 11, bins = 1 << digit_bits, own_bins = bins / threads;
  using scan = cub::BlockScan<std::uint64_t, threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ scan::TempStorage scan_storage;
  __shared__ int histogram[bins];
  __shared__ std::uint32_t cut;  // The digits found so far of the lowest score that is kept.
  __shared__ int wanted;         // How many scores with those digits are kept.

  const int own = threadIdx.x, blocks = (op.batch.info[blockIdx.x].position + 1) >> op.keys.token_shift;
  std::int32_t* out = op.blocks + at(blockIdx.x, op.budget);
  if (blocks <= op.budget) {
    for (int i = own; i < op.budget; i += threads) out[i] = i < blocks ? i : -1;
    return;
  }
  const auto* scores = reinterpret_cast<const std::uint32_t*>(op.scores + at(blockIdx.x, op.score_stride()));
  std::uint32_t prefix = 0;
  int left = op.budget;
  for (int high = 31; high > 0; high -= digit_bits) {
    const int low = max(high - digit_bits, 0);
    for (int i = own; i < bins; i += threads) histogram[i] = 0;
    __syncthreads();
    MORAINE_UNROLL_4
    for (int i = own; i < blocks; i += threads) {
      if (scores[i] >> high == prefix >> high) atomicAdd(&histogram[bits(scores[i], low, high - low)], 1);
    }
    __syncthreads();
    const int top_bin = bins - 1 - own * own_bins;
    std::uint64_t count = 0, above = 0;
    for (int i = 0; i < own_bins; ++i) count += histogram[top_bin - i];
    scan(scan_storage).ExclusiveSum(count, above);
    for (int i = 0, before = above; i < own_bins; before += histogram[top_bin - i++]) {
      if (before < left && left <= before + histogram[top_bin - i]) {
        cut = prefix | (top_bin - i) << low;
        wanted = left - before;
      }
    }
    __syncthreads();
    prefix = cut;
    left = wanted;
  }

  // Each thread takes a run of blocks. One scan counts both the higher scores and the ties before it.
  const int run = ceil_div(blocks, threads), end = min(blocks, (own + 1) * run);
  std::uint64_t counts = 0, before = 0;
  for (int i = own * run; i < end; ++i)
    counts += scores[i] > prefix ? 1 : scores[i] == prefix ? std::uint64_t{1} << 32 : 0;
  scan(scan_storage).ExclusiveSum(counts, before);
  int ties = before >> 32, place = static_cast<std::uint32_t>(before) + min(ties, left);
  for (int i = own * run; i < end; ++i) {
    if (scores[i] > prefix || (scores[i] == prefix && ties++ < left)) out[place++] = i;
  }
}

}  // namespace moraine::detail::cuda
