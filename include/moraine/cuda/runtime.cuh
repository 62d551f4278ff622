// The CUDA runtime's errors as exceptions, and the list of our kernels.
#pragma once

#include <cuda_runtime.h>

#include <string>
#include <vector>

#include "moraine/core/error.hpp"

namespace moraine::detail::cuda {

/// Without a driver, NVIDIA's runtime for Windows has no words for an error.
inline std::string words_for(cudaError_t status) {
  const char* words = cudaGetErrorString(status);
  return words ? words : message("CUDA error ", static_cast<int>(status));
}

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const auto text = message("the GPU failed while ", doing, ": ", words_for(status));
  if (status == cudaErrorMemoryAllocation) throw does_not_fit(text);
  throw device_lost(text);
}

/// Every kernel that the program can launch. They are all loaded before the free memory is measured.
inline std::vector<const void*>& all_kernels() {
  static std::vector<const void*> kernels;
  return kernels;
}

template <auto Kernel>
inline const bool enlisted = (all_kernels().push_back(reinterpret_cast<const void*>(Kernel)), true);

}  // namespace moraine::detail::cuda
