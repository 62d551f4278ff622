// What the system knows of the graphics cards, and CUDA does not tell.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace moraine::detail::os {

/// What Windows lets this process use of a card. Beyond a budget it moves memory away, and reports no error.
struct adapter_memory {
  std::uint64_t local_budget = 0, local_used = 0;    ///< VRAM.
  std::uint64_t shared_budget = 0, shared_used = 0;  ///< RAM that the card can reach: what is pinned counts here.
  bool drives_display = false;
};

/// As of now. `luid` is that of `cudaDeviceProp`. Nothing on Linux, or if no adapter has it.
std::optional<adapter_memory> adapter_memory_of(const std::array<char, 8>& luid);

/// Whether the driver gathers launches and copies, and sends them to the card only when it is next asked about them.
/// Windows's does, also for WSL2.
bool delays_gpu_work();

/// Whether the user has Windows let the cards schedule their own work, which changes how it is gathered. Nothing if the
/// driver decides, and on Linux.
std::optional<bool> hardware_scheduling();

/// With or without a driver. On Linux, `root` is the folder that holds sys/.
bool has_nvidia_card(const std::filesystem::path& root = "/");

}  // namespace moraine::detail::os
