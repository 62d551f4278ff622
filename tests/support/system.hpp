// What tests ask of the system, and the product does not. support/linux.cpp and support/windows.cpp define it.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>

namespace moraine::test {

inline constexpr bool built_for_windows = std::filesystem::path::preferred_separator == '\\';

/// The most that the process has held so far.
std::uint64_t peak_ram_bytes();

/// What all of its threads have used so far.
std::chrono::microseconds processor_time();

/// While the result lives, the system refuses the process more than `left` further bytes. Null if it cannot.
std::shared_ptr<void> take_address_space(std::uint64_t left);

/// Gives a file this size, by zeros that take no room on the disk.
void extend_sparsely(const std::filesystem::path& path, std::uint64_t bytes);

/// Whether only its owner can read it.
bool is_private(const std::filesystem::path& path);

void open_to_everyone(const std::filesystem::path& path);

}  // namespace moraine::test
