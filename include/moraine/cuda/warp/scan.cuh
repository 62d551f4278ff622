#pragma once

#include <cub/warp/warp_scan.cuh>

#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

/// The sum over this lane and those before it. A whole warp needs none of the storage that CUB asks for.
template <class T>
__device__ __forceinline__ T lane_prefix_sum(T value) {
  __shared__ typename cub::WarpScan<T>::TempStorage unused;
  cub::WarpScan<T>(unused).InclusiveSum(value, value);
  return value;
}

}  // namespace moraine::detail::cuda
