// The steps of a Hadamard transform (core/kv_codes.hpp, core/plain_ops.hpp), within a thread and across lanes.
#pragma once

#include "moraine/core/kv_codes.hpp"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// The transform of a thread's own values, without a gain.
template <class T, int Count>
__device__ __forceinline__ void butterflies(T (&values)[Count]) {
  MORAINE_UNROLL
  for (int step = 1; step < Count; step *= 2) {
    MORAINE_UNROLL
    for (int i = 0; i < Count; ++i) {
      if ((i & step) != 0) continue;
      const T first = values[i], second = values[i + step];
      values[i] = first + second;
      values[i + step] = first - second;
    }
  }
}

/// The transform of each `Lanes` neighbouring lanes' values, without `hadamard_gain`.
template <int Lanes>
__device__ __forceinline__ float lane_hadamard(float value) {
  MORAINE_UNROLL
  for (int step = 1; step < Lanes; step *= 2)
    value = __shfl_xor_sync(all_lanes, value, step) + (lane_id() & step ? -value : value);
  return value;
}

/// The same for 32 values, of which each of eight neighbouring lanes holds four.
__device__ __forceinline__ quad group_hadamard(quad x) {
  const float a = x.v[0] + x.v[1], b = x.v[0] - x.v[1], c = x.v[2] + x.v[3], d = x.v[2] - x.v[3];
  return {lane_hadamard<8>(a + c), lane_hadamard<8>(b + d), lane_hadamard<8>(a - c), lane_hadamard<8>(b - d)};
}

}  // namespace moraine::detail::cuda
