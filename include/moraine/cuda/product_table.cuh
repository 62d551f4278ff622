// The product kernels of one format, behind function pointers. Dispatch sees only this declaration.
#pragma once

#include <cuda_runtime.h>

#include "moraine/cuda/block/operands.cuh"

namespace moraine::detail::cuda {

struct product_launchers {
  void (*multiply)(const product&, const store_results&, cudaStream_t) = nullptr;
  void (*swiglu)(const op::expert_swiglu&, cudaStream_t) = nullptr;
};

/// Defined in device/products.cuh, and instantiated in one source file for each format.
template <stored_format Format>
product_launchers launchers_for();

}  // namespace moraine::detail::cuda
