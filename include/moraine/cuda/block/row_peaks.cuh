// The largest magnitude of each row that a block turns.
#pragma once

#include "moraine/cuda/tuning/plain.hpp"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

class row_peaks {
 public:
  __device__ __forceinline__ void clear(const turn_shape& shape) {
    for (int i = threadIdx.x; i < shape.rounds * shape.height; i += blockDim.x) peaks_[i] = 0;
  }

  /// For the whole block, after a barrier since `clear`. Each four lanes have one row. Magnitudes are ordered as their
  /// bits are, with NaN on top, so that it reaches the row's scale.
  __device__ __forceinline__ float of_row(int row, float own) {
    const std::uint32_t most = lane_max<4>(__float_as_uint(own) & 0x7fffffff);
    if (lane_id() % 4 == 0) atomicMax(&peaks_[row], most);
    __syncthreads();
    return __uint_as_float(peaks_[row]);
  }

 private:
  std::uint32_t peaks_[turn_shape::most_rounds * turn_shape::most_height];
};

}  // namespace moraine::detail::cuda
