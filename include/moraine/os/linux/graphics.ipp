#pragma once

#include <fstream>
#include <string>

#include "moraine/os/graphics.hpp"

namespace moraine::detail::os {

std::optional<adapter_memory> adapter_memory_of(const std::array<char, 8>& /*luid*/) { return std::nullopt; }

bool delays_gpu_work() {
  std::error_code absent;
  static const bool through_windows = std::filesystem::exists("/dev/dxg", absent);
  return through_windows;
}

std::optional<bool> hardware_scheduling() { return std::nullopt; }

bool has_nvidia_card(const std::filesystem::path& root) {
  std::error_code absent;
  for (const auto& device : std::filesystem::directory_iterator(root / "sys/bus/pci/devices", absent)) {
    std::string vendor, kind;
    std::ifstream(device.path() / "vendor") >> vendor;
    std::ifstream(device.path() / "class") >> kind;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;  // Class 3 is a display controller.
  }
  return false;
}

}  // namespace moraine::detail::os
