#include "moraine/cuda/system.hpp"

#include <algorithm>

#include "moraine/cuda/backend.hpp"
#include "moraine/cuda/launch.cuh"

namespace moraine::detail::cuda {

struct read_range {
  const uint4* words;
  std::int64_t count;
  unsigned* sink;  ///< Null. The compiler cannot know that, and so keeps the loads.
};

MORAINE_KERNEL void read_kernel(read_range range) {
  const std::int64_t stride = std::int64_t{gridDim.x} * blockDim.x;
  unsigned mixed = 0;
  for (std::int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < range.count; i += stride) {
    const uint4 word = range.words[i];
    mixed ^= word.x ^ word.y ^ word.z ^ word.w;
  }
  if (mixed == 0x12345 && range.sink) *range.sink = mixed;
}

versions installed_versions() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess) cudaGetLastError();
  return {driver, CUDART_VERSION};
}

std::optional<os::adapter_memory> adapter_of(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describing itself");
  return os::adapter_memory_of(std::to_array(properties.luid));
}

std::uint64_t usable_bytes(int device) {
  const std::uint64_t free = backend::free_bytes();
  const auto adapter = adapter_of(device);
  return adapter ? std::min(free, adapter->local_budget - std::min(adapter->local_budget, adapter->local_used)) : free;
}

void read_through(std::span<const std::byte> memory, int passes) {
  constexpr int blocks = 4224;  // 32 for each multiprocessor of an H100.
  const read_range range{reinterpret_cast<const uint4*>(memory.data()),
                         static_cast<std::int64_t>(memory.size() / sizeof(uint4)), nullptr};
  for (int pass = 0; pass < passes; ++pass) launch<read_kernel>({blocks}, {nullptr, false}, range);
  check(cudaDeviceSynchronize(), "reading");
}

}  // namespace moraine::detail::cuda
