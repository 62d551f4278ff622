// Gathers the pairs of a step that share an expert, and shares out the work that results.
#pragma once

#include "moraine/cuda/tuning/matvec.hpp"
#include "moraine/cuda/warp/math.cuh"
#include "moraine/cuda/warp/scan.cuh"

namespace moraine::detail::cuda {

/// A matrix, the pairs that meet it, and their rows of the input.
struct alignas(8) step_job {
  const std::byte* weights;
  std::uint16_t pairs[product::matvec_chunk], inputs[product::matvec_chunk];
  int count;
};
static_assert(sizeof(step_job) == matvec_rows_shape::job_bytes);

/// For one warp. Of the pairs that name one expert, a job takes the first `shape.tokens`, and so on. Returns how many
/// jobs there are.
__device__ __forceinline__ int list_jobs(step_job* jobs, const product& p, const matvec_rows_shape& shape) {
  const int lane = lane_id();
  const unsigned up_to_own = (2U << lane) - 1;
  int count = 0;
  MORAINE_NO_UNROLL
  for (int first = 0; first < shape.pairs; first += warp_size) {
    const int index = min(first + lane, shape.pairs - 1);
    const op::expert_tile tile = p.work.tiles ? p.work.tiles[index] : op::expert_tile{p.weights.data, index, 1};
    int input = p.work.row_of ? p.work.row_of[index] : tile.first;  // Tile i of a step has pair i: this saves a wait.
    if (p.work.row_of && tile.expert && tile.first != index) input = p.work.row_of[tile.first];
    const std::byte* weights = first + lane == index && tile.expert ? tile.expert + p.offset : nullptr;
    int job = 0, earlier = 0;
    MORAINE_UNROLL_4
    for (int other = 0; other < count; ++other) {
      if (jobs[other].weights == weights) job = other, earlier = jobs[other].count;
    }
    const unsigned same = __match_any_sync(all_lanes, reinterpret_cast<std::uintptr_t>(weights));
    const int place = (earlier + __popc(same & up_to_own) - 1) % shape.tokens;
    const unsigned openers = __ballot_sync(all_lanes, weights && place == 0), own_openers = openers & same & up_to_own;
    if (own_openers != 0) job = count + __popc(openers << (__clz(own_openers))) - 1;
    __syncwarp();
    if (weights) {
      jobs[job].weights = weights;
      jobs[job].pairs[place] = tile.first;
      jobs[job].inputs[place] = input;
      if (place == shape.tokens - 1 || (same & ~up_to_own) == 0) jobs[job].count = place + 1;
    }
    count += __popc(openers);
    __syncwarp();
  }
  return count;
}

/// For one warp: the rounds that are this block's, counted through all jobs. Each further pair of a job costs a quarter
/// of the instructions of its first.
__device__ __forceinline__ int2 own_rounds(const step_job* jobs, int count, int rounds) {
  const auto cost_of = [&](int job) { return job < count ? 3 + jobs[job].count : 0; };
  int all = 0;
  for (int job = lane_id(); job < count; job += warp_size) all += cost_of(job);
  const float share = __fdividef(static_cast<float>(warp_sum(all) * rounds), gridDim.x);
  // Neighbours compute their common bound alike, and the last bound is beyond all work.
  const float bounds[2] = {blockIdx.x * share, blockIdx.x + 1 == gridDim.x ? 1e9F : (blockIdx.x + 1) * share};
  int ends[2] = {};
  for (int first = 0, before = 0; first < count; first += warp_size) {
    const int cost = cost_of(first + lane_id()), through = before + lane_prefix_sum(cost);
    MORAINE_UNROLL
    for (int i = 0; i < 2 && cost > 0; ++i) {
      const float within = __fdividef(__fsub_rn(bounds[i], (through - cost) * rounds), cost);
      ends[i] += min(max(__float2int_rn(within), 0), rounds);
    }
    before = __shfl_sync(all_lanes, through, warp_size - 1);
  }
  return {warp_sum(ends[0]), warp_sum(ends[1])};
}

}  // namespace moraine::detail::cuda
