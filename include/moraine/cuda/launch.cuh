#pragma once

#include "moraine/cuda/runtime.cuh"
#include "moraine/cuda/shapes.hpp"

namespace moraine::detail::cuda {

template <auto Kernel, class... Args>
void launch(const launch_shape& shape, cudaStream_t stream, const Args&... args) {
  if (!enlisted<Kernel> || shape.x == 0 || shape.y == 0) return;
  Kernel<<<dim3(shape.x, shape.y), shape.threads, shape.shared_bytes, stream>>>(args...);
  check(cudaGetLastError(), "launching a kernel");
}

/// Launch `index` of an operation, for a kernel that takes nothing else.
template <auto Kernel, class Op>
void launch_op(const Op& operation, target gpu, cudaStream_t stream, int index = 0) {
  launch<Kernel>(launches_of(operation, gpu)[index], stream, operation);
}

}  // namespace moraine::detail::cuda
