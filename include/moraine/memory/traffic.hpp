#pragma once

#include <cstdint>

namespace moraine::detail {

/// Where the routed experts were found, since loading. An expert counts once in a layer of a step.
struct expert_traffic {
  std::uint64_t in_vram = 0, in_ram = 0, on_disk = 0;
  std::uint64_t left_to_cpu = 0;  ///< Of a GPU's misses, those that did not cross the link.
};

}  // namespace moraine::detail
