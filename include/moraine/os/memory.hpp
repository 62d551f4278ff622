// Large blocks of RAM, and how much of it there is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>

namespace moraine::detail::os {

/// Zeroed memory that starts on a 2 MiB boundary and prefers huge pages. A page takes RAM once it is touched.
class pages {
 public:
  pages() = default;
  /// Throws `does_not_fit` if the system refuses.
  explicit pages(std::uint64_t bytes);
  pages(pages&& other) noexcept : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  pages& operator=(pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~pages();

  std::byte* data() const { return data_; }
  std::uint64_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::uint64_t size_ = 0;
};

/// What this process could still take: the least of the host's available memory and the room under each of its
/// cgroup limits. File cache counts as room. `root` is the folder that holds proc/ and sys/.
std::uint64_t free_ram_bytes(const std::filesystem::path& root = "/");

/// The host's available memory alone, with what ZFS's cache would give back.
std::uint64_t system_ram_bytes(const std::filesystem::path& root = "/");

/// What it could take if the system gave up every cache, also those that it does not count as available, and moved
/// other programs to swap.
std::uint64_t most_ram_bytes(const std::filesystem::path& root = "/");

/// What Windows would still promise, of RAM and the page file together. Nothing on Linux, which promises no memory.
std::optional<std::uint64_t> free_commit_bytes();

}  // namespace moraine::detail::os
