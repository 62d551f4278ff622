// Files that outlive a failure, and locks between processes.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "moraine/os/file.hpp"
#include "names.hpp"

namespace moraine::server::hub {

/// Nothing if there is no regular file.
inline std::optional<std::uint64_t> size_of(const fs::path& path) {
  std::error_code absent;
  const std::uint64_t size = file_size(path, absent);
  return absent ? std::nullopt : std::optional(size);
}

/// Created if need be, and written at its end.
class growing_file {
 public:
  explicit growing_file(fs::path path)
      : path_(std::move(path)),
        descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666)) {
    if (descriptor_.get() < 0) fail();
  }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t put = ::write(descriptor_.get(), bytes.data(), bytes.size());
      if (put < 0 && errno != EINTR) fail();
      bytes.remove_prefix(std::max<ssize_t>(put, 0));
    }
  }

  /// Returns once the contents are on the disk.
  void sync() {
    if (::fsync(descriptor_.get()) != 0) fail();
  }

  /// False while another process has the lock. It lasts as long as this object or its process.
  bool try_lock() {
    if (::flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) fail();
    return false;
  }

 private:
  [[noreturn]] void fail() const {
    const std::string cause = std::generic_category().message(errno);
    throw error(message(path_.string(), ": cannot write: ", cause));
  }

  fs::path path_;
  detail::os::descriptor descriptor_;
};

}  // namespace moraine::server::hub
