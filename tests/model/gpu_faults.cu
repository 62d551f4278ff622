#include <cuda_runtime.h>

#include "model/gpu_faults.hpp"
#include "moraine/core/base.hpp"

namespace moraine::test {

MORAINE_KERNEL void trap_kernel() { __trap(); }

std::shared_ptr<void> take_vram(std::uint64_t left) {
  std::size_t free = 0, total = 0;
  void* memory = nullptr;
  if (cudaMemGetInfo(&free, &total) != cudaSuccess || cudaMalloc(&memory, free - left) != cudaSuccess) return nullptr;
  return {memory, cudaFree};
}

bool trap_the_gpu() {
  trap_kernel<<<1, 1>>>();
  return cudaDeviceSynchronize() != cudaSuccess;
}

}  // namespace moraine::test
