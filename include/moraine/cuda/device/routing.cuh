// Choosing experts, ordering pairs by expert, and summing their results.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/warp/math.cuh"
#include "moraine/cuda/warp/scan.cuh"

namespace moraine::detail::cuda {

/// Orders floats as unsigned numbers. NaN comes last, and 0 is left for places that have no expert.
__device__ __forceinline__ std::uint32_t rank_key(float logit) {
  const std::uint32_t raw = __float_as_uint(logit == 0 ? 0 : logit);
  return isnan(logit) ? 1 : raw >> 31 != 0 ? ~raw : raw | 0x80000000;
}

/// A warp takes a row. If `used` lanes each have an expert of some rank or better, none below that is chosen. That
/// usually leaves a dozen candidates, which are ranked by counting.
MORAINE_KERNEL void __launch_bounds__(128) route_kernel(op::route op) {
  constexpr int per_lane = op::max_experts / warp_size;
  __shared__ std::uint32_t keys_of_warp[4][op::max_experts];
  __shared__ std::uint16_t experts_of_warp[4][op::max_experts], best_of_warp[4][warp_size];
  const int row = warp_in_grid(), lane = lane_id();
  if (op.addresses && 16 * lane < op.experts) ptx::prefetch_to_l2(static_cast<const void*>(op.addresses + 16 * lane));
  ptx::await_earlier();
  if (row >= op.rows) return;
  const float* logits = op.logits + at(row, op.experts);
  std::uint32_t keys[per_lane], top_key = 0;
  MORAINE_UNROLL
  for (int i = 0; i < per_lane; ++i) {
    const int expert = i * warp_size + lane;
    keys[i] = expert < op.experts ? __float_as_uint(logits[expert]) : 0;
  }
  MORAINE_UNROLL
  for (int i = 0; i < per_lane; ++i) {
    keys[i] = i * warp_size + lane < op.experts ? rank_key(__uint_as_float(keys[i])) : 0;
    top_key = max(top_key, keys[i]);
  }
  int as_good = 0;
  MORAINE_UNROLL
  for (int other = 0; other < warp_size; ++other) as_good += __shfl_sync(all_lanes, top_key, other) >= top_key ? 1 : 0;
  const std::uint32_t least = warp_max(as_good >= op.used ? top_key : 0);

  std::uint32_t own = 0;
  MORAINE_UNROLL
  for (int i = 0; i < per_lane; ++i) own |= keys[i] >= least ? 1U << i : 0;
  const int end = lane_prefix_sum(__popc(own)), count = __shfl_sync(all_lanes, end, warp_size - 1);
  std::uint32_t* listed_keys = keys_of_warp[warp_id()];
  std::uint16_t *listed = experts_of_warp[warp_id()], *best = best_of_warp[warp_id()];
  for (int place = end - 1; own != 0; own &= own - 1, --place) {
    listed[place] = (__ffs(own) - 1) * warp_size + lane;
    listed_keys[place] = rank_key(logits[listed[place]]);
  }
  __syncwarp();
  for (int place = lane; place < count; place += warp_size) {
    const std::uint32_t key = listed_keys[place];
    const int expert = listed[place];
    int rank = 0;
    MORAINE_UNROLL_4
    for (int other = 0; other < count; ++other)
      rank += (listed_keys[other] > key) | ((listed_keys[other] == key) & (listed[other] < expert));
    if (rank < op.used) best[rank] = expert;
  }
  __syncwarp();

  const int chosen = best[min(lane, op.used - 1)];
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

MORAINE_KERNEL void sort_pairs_kernel(op::sort_pairs op) {
  ptx::await_earlier();
  const int pair = thread_in_grid();
  if (pair < op.pairs) op.row_of[op.places[pair] += op.starts[op.chosen[pair]]] = pair / op.used;
}

/// Without `places`, no load depends on another.
MORAINE_KERNEL void combine_in_order_kernel(op::combine op) {
  using from = op::combine::from;
  constexpr int together = 10;
  ptx::await_earlier();
  const int row = blockIdx.x, column = 4 * (blockIdx.y * blockDim.x + threadIdx.x);
  if (column >= op.width) return;
  float* out = op.out + at(row, op.width) + column;
  const float gate = op.start == from::gated_out ? op.gate[row] : 0;
  quad sum = op.start == from::zero ? quad{} : quad::load(out);
  const auto gated = [&] { return op.start == from::gated_out ? sum * sigmoid(gate) : sum; };
  const int begin = max(row * op.used, op.first), end = min((row + 1) * op.used, op.last);
  if (begin >= end) sum = gated();
  for (int first = begin; first < end; first += together) {
    quad results[together];
    float weights[together];
    MORAINE_UNROLL
    for (int i = 0; i < together; ++i) {
      const int pair = min(first + i, end - 1);
      results[i] = quad::load(op.results + at(pair - op.first, op.width) + column);
      weights[i] = op.weights[pair];
    }
    if (first == begin) sum = gated();  // After the loads have started.
    MORAINE_UNROLL
    for (int i = 0; i < 4 * together; ++i) {
      if (first + i / 4 < end) sum.v[i % 4] = fmaf(weights[i / 4], results[i / 4].v[i % 4], sum.v[i % 4]);
    }
  }
  sum.store(out);
}

template <bool Bf16>
__global__ void combine_kernel(op::combine op) {
  ptx::await_earlier();
  constexpr int together = Bf16 ? 5 : 10;  // Loads in flight. Few rows have more in one sum.
  __shared__ int places[op::max_experts_used], count;
  __shared__ float weights[op::max_experts_used];
  const int row = blockIdx.x;
  if (warp_id() == 0) {
    const int pair = row * op.used + min(lane_id(), op.used - 1), place = op.places[pair];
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
  constexpr int own = Bf16 ? 8 : 4;
  const auto* all =
      Bf16 ? reinterpret_cast<const std::byte*>(op.bf16_results) : reinterpret_cast<const std::byte*>(op.results);
  for (int column = own * (blockIdx.y * blockDim.x + threadIdx.x); column < op.width;
       column += own * gridDim.y * blockDim.x) {
    float* out = op.out + at(row, op.width) + column;
    quad sums[own / 4] = {};
    MORAINE_UNROLL
    for (int j = 0; j < own / 4 && op.start != from::zero; ++j) sums[j] = quad::load(out + 4 * j);
    for (int first = 0; first == 0 || first < count; first += together) {
      packed_bytes<16> results[together];
      MORAINE_UNROLL
      for (int i = 0; i < together; ++i) {
        if (first + i < count)
          results[i] = load_bytes<16>(all + (at(places[first + i], op.width) + column) * (16 / own));
      }
      MORAINE_UNROLL
      for (int j = 0; j < own / 4 && first == 0; ++j) sums[j] = sums[j] * keep;  // After the loads have started.
      MORAINE_UNROLL
      for (int i = 0; i < together; ++i) {
        if (first + i >= count) break;
        MORAINE_UNROLL
        for (int j = 0; j < own; ++j) {
          const float result = Bf16 ? from_bf16(results[i][j / 2] >> j % 2 * 16) : same_bits<float>(results[i][j % 4]);
          sums[j / 4].v[j % 4] = fmaf(weights[first + i], result, sums[j / 4].v[j % 4]);
        }
      }
    }
    MORAINE_UNROLL
    for (int j = 0; j < own / 4; ++j) sums[j].store(out + 4 * j);
  }
}

}  // namespace moraine::detail::cuda
