// Sizes as the planner words them.
#pragma once

#include <format>

#include "moraine/core/base.hpp"

namespace moraine::detail {

inline std::string in_units(std::uint64_t bytes) {
  if (bytes >= gib) return std::format("{:.2f} GiB", static_cast<double>(bytes) / gib);
  return std::format("{} MiB", ceil_div(bytes, mib));
}

}  // namespace moraine::detail
