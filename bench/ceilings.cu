// The GPU's ceilings. These use the CUDA runtime directly, which spares them loading the engine's kernels.
#include <thrust/device_vector.h>

#include <memory>

#include "ceilings.hpp"
#include "moraine/cuda/runtime.cuh"

namespace moraine::detail::bench {
namespace {

using cuda::check;

/// Only here so that the loads have an effect.
__device__ unsigned sink;

__global__ void read_kernel(const uint4* words, std::size_t count) {
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
  unsigned mixed = 0;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    const uint4 word = words[i];
    mixed ^= word.x ^ word.y ^ word.z ^ word.w;
  }
  if (mixed == 0x12345) sink = mixed;
}

/// `passes` are queued together, which hides the time that it takes to start and to notice the end.
double read_rate(std::span<const std::byte> memory, int passes) {
  int device = 0, multiprocessors = 0;
  check(cudaGetDevice(&device), "starting");
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device), "describing itself");
  return best_rate(passes * memory.size(), [&] {
    for (int pass = 0; pass < passes; ++pass) {
      read_kernel<<<32 * multiprocessors, 256>>>(reinterpret_cast<const uint4*>(memory.data()),
                                                 memory.size() / sizeof(uint4));
    }
    check(cudaGetLastError(), "launching a kernel");
    check(cudaDeviceSynchronize(), "reading");
  });
}

}  // namespace

double vram_read_rate(std::span<const std::byte> vram) { return read_rate(vram, 8); }

std::optional<gpu_ceilings> measure_gpu(const os::pages& pool) {
  if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count == 0) return std::nullopt;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "describing itself");

  const std::uint64_t link_bytes = pool.size() / 2;
  thrust::device_vector<std::byte> buffer(pool.size(), std::byte{1});
  std::byte *vram = thrust::raw_pointer_cast(buffer.data()), *mapped = nullptr;
  check(cudaHostRegister(pool.data(), link_bytes, cudaHostRegisterMapped), "pinning RAM");
  const std::shared_ptr<void> pinned(pool.data(), cudaHostUnregister);
  check(cudaHostGetDevicePointer(&mapped, pool.data(), 0), "mapping RAM");

  const auto copy = [&] { check(cudaMemcpy(vram, pool.data(), link_bytes, cudaMemcpyHostToDevice), "copying"); };
  return gpu_ceilings{properties.name, vram_read_rate({vram, pool.size()}), best_rate(link_bytes, copy),
                      read_rate({mapped, link_bytes}, 1)};
}

}  // namespace moraine::detail::bench
