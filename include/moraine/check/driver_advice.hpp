// What to tell someone whose NVIDIA card has no driver that we can use.
#pragma once

#include <format>
#include <optional>
#include <string>

namespace moraine::detail {

/// The versions are CUDA's, such as 13000. A driver runs every runtime of its own major version.
inline std::optional<std::string> driver_advice(int driver, int runtime) {
  if (driver / 1000 >= runtime / 1000) return std::nullopt;
  const std::string found =
      driver == 0 ? "has no NVIDIA driver"
                  : std::format("has a driver for CUDA {}.{}, which is too old", driver / 1000, driver % 1000 / 10);
  return std::format(
      "this PC's NVIDIA card {}. Install one for CUDA {}{}, from https://www.nvidia.com/drivers or your "
      "Linux distribution",
      found, runtime / 1000, runtime / 1000 == 13 ? ", which is version 580 or newer" : "");
}

}  // namespace moraine::detail
