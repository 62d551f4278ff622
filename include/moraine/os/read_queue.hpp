// Batches of reads that keep a disk busy and stay out of the system's file cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "moraine/os/file.hpp"

namespace moraine::detail::os {

/// The name of the file's file system, if that hands each read to another program or machine, as WSL2's drives do.
std::string_view slow_file_system(const std::filesystem::path& path);

/// The same from the number by which Linux knows it. Empty for any other.
std::string_view slow_file_system(std::int64_t type);

/// Reads directly, with io_uring or a completion port, through aligned buffers of its own. Where the kernel, a
/// container or the file system forbids that, it makes plain reads. One thread at a time may use it, and the files must
/// outlive it.
class read_queue {
 public:
  struct request {
    const file* from;
    std::uint64_t offset;
    std::span<std::byte> into;
  };

  /// The most reads that are under way at once.
  static constexpr unsigned depth = 256;

  /// What it uses of its buffers, if those allow, for requests of up to this size.
  static std::uint64_t full_depth_bytes(std::uint64_t request_bytes);

  /// With too few `buffer_bytes` for one direct read, such as 0, all reads are plain.
  explicit read_queue(std::uint64_t buffer_bytes);
  ~read_queue();

  /// Fills every `into`, or throws as `file::read_at` does. Either way nothing writes to them afterwards.
  void read(std::span<const request> requests);

  /// How much has been read directly.
  std::uint64_t direct_bytes() const;

 private:
  class ring;
  std::unique_ptr<ring> ring_;  ///< Null if all reads are plain.
};

}  // namespace moraine::detail::os
