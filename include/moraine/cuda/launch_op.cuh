#pragma once

#include "moraine/cuda/backend.hpp"
#include "moraine/cuda/launch.cuh"

namespace moraine::detail::cuda {

template <auto Kernel, class Op>
void backend::launch_op(const Op& operation, int index) const {
  cuda::launch<Kernel>(launches_of(operation, processor_)[index], kernels(), operation);
}

}  // namespace moraine::detail::cuda
