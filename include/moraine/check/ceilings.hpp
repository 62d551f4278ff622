// How fast this machine moves bytes when it does nothing else with them. Rates are in bytes a second.
#pragma once

#include <cstring>

#include "moraine/check/check.hpp"
#include "moraine/cpu/prefetch.hpp"
#include "moraine/engine/runner/timing.hpp"

#ifdef MORAINE_WITH_CUDA
#include "moraine/cuda/backend.hpp"
#include "moraine/cuda/system.hpp"
#endif

namespace moraine::detail {

/// What a benchmark's ceiling is measured on, and what its cold weights are drawn from: many times any cache.
inline constexpr std::uint64_t pool_bytes = 2 * gib;

template <class Work>
double seconds_of(Work&& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return seconds_since(began);
}

/// Untouched pages would all be the system's one page of zeros.
inline os::pages touched_pool(cpu::worker_pool& workers, std::uint64_t bytes = pool_bytes) {
  os::pages pool(bytes);
  workers.for_each(static_cast<int>(bytes / mib), [&](int index) { std::memset(pool.data() + index * mib, 1, mib); });
  return pool;
}

/// One byte of a cache line brings in all of it, so the rate does not depend on the instruction set.
inline double ram_read_rate(cpu::worker_pool& workers, const os::pages& pool) {
  constexpr int line = 64;
  const auto read = [&] {
    workers.for_each(static_cast<int>(pool.size() / mib), [&](int index) {
      const std::byte* piece = pool.data() + index * mib;
      const cpu::weight_stream stream(piece, mib);
      for (const std::byte* next = piece; next < piece + mib; next += line) {
        stream.advance<line>(next);
        [[maybe_unused]] const std::byte first = *static_cast<const volatile std::byte*>(next);
      }
    });
    return pool.size();
  };
  return best_rate_of(read, 0);
}

/// Sets both of the disk's rates, from the file's largest tensor.
inline void measure_disk_rates(machine& host, const gguf::model& file) {
  const gguf::tensor& largest = *std::ranges::max_element(file.tensors(), {}, &gguf::tensor::bytes);
  host.disk_rate = measure_disk(file, largest);
  host.disk_reads = measure_small_reads(file, largest, 0.3);
}

#ifdef MORAINE_WITH_CUDA
/// Of a kernel on the active device. Passes are queued together, which hides the time to start and to notice the end.
inline double vram_read_rate(std::span<const std::byte> memory, int passes = 8) {
  return best_rate_of([&] { return cuda::read_through(memory, passes), passes * memory.size(); }, 0);
}

/// The median. The host does not enter the driver while it waits, as it does not for a step's first misses. So this
/// shows a driver that holds launches back, up to 0.2 s.
inline double launch_delay(cuda::backend& gpu) {
  const auto mapped = cuda::backend::allocate_mapped(2 * sizeof(int));
  int* words = reinterpret_cast<int*>(mapped.get());
  const auto graph = gpu.capture([&] { gpu.copy(words + 1, words, sizeof(int)); });
  std::array<double, 15> seconds{};
  for (double& each : seconds) {
    const int mark = ++words[0];
    const auto began = std::chrono::steady_clock::now();
    gpu.launch(graph);
    do each = seconds_since(began);
    while (std::atomic_ref(words[1]).load() != mark && each < 0.2);
    gpu.wait();
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

/// Pins half of `pool` meanwhile.
inline gpu_rates measure_gpu(int device, const os::pages& pool) {
  cuda::backend gpu(device);
  gpu_rates found{.launch_seconds = launch_delay(gpu), .hardware_scheduling = os::hardware_scheduling()};
  const std::uint64_t bytes = std::min(pool.size(), cuda::usable_bytes(device) / 2 / mib * mib), half = bytes / 2;
  if (bytes < 64 * mib) return found;
  const auto vram = cuda::backend::allocate(bytes);
  gpu.zero(vram.get(), bytes);
  gpu.wait();
  found.vram = vram_read_rate({vram.get(), bytes});
  const auto mapped = cuda::backend::map({pool.data(), half});
  if (!mapped) return found;
  found.link_by_copy = best_rate_of([&] { return gpu.copy(vram.get(), pool.data(), half), gpu.wait(), half; }, 0.1);
  found.link_by_mapped_read = vram_read_rate({mapped.get(), half}, 1);
  return found;
}
#endif

}  // namespace moraine::detail
