// How fast this machine moves bytes when it does nothing else with them. Rates are in bytes a second.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <span>
#include <string>

#include "moraine/cpu/prefetch.hpp"
#include "moraine/cpu/worker_pool.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail::bench {

/// What a ceiling is measured on, and what cold weights are drawn from: many times any cache.
inline constexpr std::uint64_t pool_bytes = 2 * gib;

template <class Work>
double seconds_of(Work&& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

/// Whatever else runs on the machine can only slow a pass down, so the fastest one counts.
template <class Pass>
double best_rate(std::uint64_t bytes, Pass pass) {
  double best = 0;
  for (int turn = 0; turn < 4; ++turn) best = std::max(best, bytes / seconds_of(pass));
  return best;
}

/// Untouched pages would all be the system's one page of zeros.
inline os::pages touched_pool(cpu::worker_pool& workers) {
  constexpr std::uint64_t piece = 2 * mib;
  os::pages pool(pool_bytes);
  workers.for_each(pool_bytes / piece, [&](int index) { std::memset(pool.data() + index * piece, 1, piece); });
  return pool;
}

/// One byte of a cache line brings in all of it, so the rate does not depend on the instruction set.
inline double ram_read_rate(cpu::worker_pool& workers, const os::pages& pool) {
  constexpr int line = 64;
  return best_rate(pool.size(), [&] {
    workers.for_each(static_cast<int>(pool.size() / mib), [&](int index) {
      const std::byte* piece = pool.data() + index * mib;
      const cpu::weight_stream stream(piece, mib);
      for (const std::byte* next = piece; next < piece + mib; next += line) {
        stream.advance<line>(next);
        [[maybe_unused]] const std::byte read = *static_cast<const volatile std::byte*>(next);
      }
    });
  });
}

// The rest needs CUDA, and is defined in ceilings.cu.

/// Of a kernel on the current device.
double vram_read_rate(std::span<const std::byte> vram);

struct gpu_ceilings {
  std::string name;
  double vram, link_by_copy, link_by_mapped_read;
};

/// Of the first card, if there is one.
std::optional<gpu_ceilings> measure_gpu(const os::pages& pool);

}  // namespace moraine::detail::bench
