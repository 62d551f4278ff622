// What the hyper-connection kernels of steps and of batches share.
#pragma once

#include "moraine/cuda/shapes.hpp"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// What the first kernel left of one row.
struct stream_records {
  const float* first;
  int rank, stride;

  __device__ __forceinline__ stream_records(const op::read_streams& op, int row)
      : first(reinterpret_cast<const float*>(op.workspace)),
        rank(op.down.rows),
        stride(read_streams_shape::record_floats(rank)) {
    first += row * read_streams_shape::slices * stride;
  }

  __device__ __forceinline__ const float* of(int stream, int half) const {
    return first + (2 * stream + half) * stride;
  }
  __device__ __forceinline__ float gate(int stream) const {
    return of(stream, 0)[rank + read_streams_shape::gate_place];
  }

  __device__ __forceinline__ float inverse_rms(const op::add_norm& norm, int stream) const {
    const int place = rank + read_streams_shape::squares_place;
    return rsqrtf(__fdividef(of(stream, 0)[place] + of(stream, 1)[place], norm.width) + norm.epsilon);
  }

  __device__ __forceinline__ quad product(const op::add_norm& norm, int index) const {
    quad sum{};
    MORAINE_UNROLL
    for (int s = 0; s < op::read_streams::streams; ++s)
      sum = sum + (quad::load(of(s, 0) + index) + quad::load(of(s, 1) + index)) * inverse_rms(norm, s);
    return sum;
  }
};

}  // namespace moraine::detail::cuda
