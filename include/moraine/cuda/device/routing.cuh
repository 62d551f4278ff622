// Choosing experts, ordering pairs by expert, and summing their results.
#pragma once

#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// Orders floats as unsigned numbers. NaN comes last, and 0 is left for experts already taken.
__device__ __forceinline__ std::uint32_t rank_key(float logit) {
  const std::uint32_t raw = __float_as_uint(logit == 0 ? 0 : logit);
  return isnan(logit) ? 1 : raw >> 31 != 0 ? ~raw : raw | 0x80000000;
}

/// A warp takes a row. Each lane knows the best of its own experts, and looks again only when that one is taken.
static __global__ void __launch_bounds__(128) route_kernel(op::route op) {
  __shared__ std::uint32_t of_warp[4][op::max_experts];
  const int row = warp_in_grid(), lane = lane_id();
  if (row >= op.rows) return;
  const float* logits = op.logits + at(row, op.experts);
  std::uint32_t* keys = of_warp[warp_id()];
  MORAINE_UNROLL
  for (int i = 0; i < op::max_experts; i += warp_size) {
    if (i + lane < op.experts) keys[i + lane] = rank_key(logits[i + lane]);
  }
  std::uint32_t best_key = 0;
  int best = -1, chosen = 0;
  for (int k = 0, taken = -1; k < op.used; ++k) {
    if (best == taken) {
      if (k > 0) keys[best] = 0;
      best_key = 0;
      MORAINE_UNROLL_4
      for (int e = lane; e < op.experts; e += warp_size) {
        best = keys[e] > best_key ? e : best;
        best_key = max(best_key, keys[e]);
      }
    }
    taken = -warp_max(best_key == warp_max(best_key) ? -best : -op::max_experts);
    if (lane == k) chosen = taken;
  }

  const bool live = lane < op.used;
  const std::byte* address = op.addresses ? op.addresses[chosen] : nullptr;
  const float logit = logits[chosen], top = __shfl_sync(all_lanes, logit, 0);
  const float weight = live ? expf(logit - top) : 0, total = lane_sum(weight);
  if (!live) return;
  const int pair = row * op.used + lane;
  op.chosen[pair] = chosen;
  op.weights[pair] = weight / total;
  if (op.counts) op.places[pair] = atomicAdd(op.counts + chosen, 1);
  if (op.addresses) {
    op.tiles[pair] = {address, pair, 1};
    op.row_of[pair] = row;
  }
}

static __global__ void sort_pairs_kernel(op::sort_pairs op) {
  const int pair = thread_in_grid();
  if (pair < op.pairs) op.row_of[op.places[pair] += op.starts[op.chosen[pair]]] = pair / op.used;
}

static __global__ void combine_kernel(op::combine op) {
  __shared__ int places[op::max_experts_used], count;
  __shared__ float weights[op::max_experts_used];
  const int row = blockIdx.x;
  if (warp_id() == 0) {
    const int pair = row * op.used + min(lane_id(), op.used - 1), place = op.places ? op.places[pair] : pair;
    const bool here = lane_id() < op.used && place >= op.first && place < op.last;
    int rank = 0;
    for (int other = 0; other < op.used; ++other)
      rank += __shfl_sync(all_lanes, here ? place : op.last, other) < place ? 1 : 0;
    if (here) {
      places[rank] = place - op.first;
      weights[rank] = op.weights[pair];
    }
    const int total = lane_sum(here ? 1 : 0);
    if (lane_id() == 0) count = total;
  }
  using from = op::combine::from;
  const float keep = op.start == from::gated_out ? sigmoid(op.gate[row]) : 1;
  __syncthreads();
  if (count == 0 && op.start == from::out) return;
  for (int column = 4 * (blockIdx.y * blockDim.x + threadIdx.x); column < op.width;
       column += 4 * gridDim.y * blockDim.x) {
    float* out = op.out + at(row, op.width) + column;
    quad sum = op.start == from::zero ? quad{} : quad::load(out) * keep;
    MORAINE_UNROLL_4
    for (int i = 0; i < count; ++i) {
      const quad result = quad::load(op.results + at(places[i], op.width) + column);
      MORAINE_UNROLL
      for (int j = 0; j < 4; ++j) sum.v[j] = fmaf(weights[i], result.v[j], sum.v[j]);
    }
    sum.store(out);
  }
}

}  // namespace moraine::detail::cuda
