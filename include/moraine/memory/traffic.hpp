#pragma once

#include <chrono>
#include <cstdint>

namespace moraine::detail {

/// Where the routed experts were found, since loading. An expert counts once in a layer of a step.
struct expert_traffic {
  std::uint64_t in_vram = 0, in_ram = 0, on_disk = 0;
  std::uint64_t left_to_cpu = 0;  ///< Of a GPU's misses, those that did not cross the link.
  /// What layers waited for. The link's time is its bytes at the rate measured at start.
  double cpu_seconds = 0, link_seconds = 0, disk_seconds = 0;
};

inline double seconds_since(std::chrono::steady_clock::time_point began) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

}  // namespace moraine::detail
