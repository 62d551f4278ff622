#pragma once

#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// Every thread gets the sums. The block's size is known only at run time, which CUB's BlockReduce does not allow.
/// A kernel may call this once for each `Count`.
template <int Count>
__device__ __forceinline__ void block_sum(float (&values)[Count]) {
  __shared__ float of_warp[Count][warp_size];
  MORAINE_UNROLL
  for (int i = 0; i < Count; ++i) {
    const float sum = lane_sum(values[i]);
    if (lane_id() == 0) of_warp[i][warp_id()] = sum;
  }
  __syncthreads();
  const bool live = lane_id() < static_cast<int>(blockDim.x / warp_size);
  MORAINE_UNROLL
  for (int i = 0; i < Count; ++i) values[i] = lane_sum(live ? of_warp[i][lane_id()] : 0.0F);
}

}  // namespace moraine::detail::cuda
