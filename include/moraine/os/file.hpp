// Files that are read at any offset, that appear only once they are whole, or that outlive a failure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

namespace moraine::detail::os {

/// Owns a file descriptor.
class descriptor {
 public:
  explicit descriptor(int number) : number_(number) {}
  descriptor(descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  descriptor& operator=(descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

/// A regular file, open for reading. Any number of threads may use it at once. Errors name it.
class file {
 public:
  explicit file(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  /// In bytes, when it was opened.
  std::uint64_t size() const { return size_; }

  /// Fills all of `into`. Throws `damaged_file` if the file ends first.
  void read_at(std::uint64_t offset, std::span<std::byte> into) const;

  /// Has the system start to read a range into its cache, and does not wait.
  void prefetch(std::uint64_t offset, std::uint64_t size) const;

  /// Lets the system forget its cached copy of a range, so that what we hold is not in RAM twice.
  void drop_cache(std::uint64_t offset, std::uint64_t size) const;

  /// A second descriptor, whose reads must be aligned and pass the cache by. Negative if the file system has none.
  descriptor open_direct() const;

 private:
  std::filesystem::path path_;
  descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// Writes to NAME.partial, which `commit` renames to NAME. Until then an existing NAME is untouched.
/// Destruction removes an uncommitted file; one left by a killed process is reused by the next attempt.
class output_file {
 public:
  explicit output_file(std::filesystem::path path);
  output_file(const output_file&) = delete;
  output_file& operator=(const output_file&) = delete;
  ~output_file();

  /// Bytes appended so far.
  std::uint64_t size() const { return size_; }

  void append(std::span<const std::byte> bytes);

  /// Returns once the contents are on the disk under their final name.
  void commit();

  /// Gives the file its final name without waiting for the disk. After a power cut it may lack its contents.
  void publish();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;  ///< Empty once committed.
  descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// Created if need be, and written at its end. What has been appended stays, whatever becomes of the process.
class growing_file {
 public:
  explicit growing_file(std::filesystem::path path);

  void append(std::span<const std::byte> bytes);

  /// Returns once the contents are on the disk.
  void sync();

  /// False while another process has the lock. It lasts as long as this object or its process.
  bool try_lock();

 private:
  std::filesystem::path path_;
  descriptor descriptor_;
};

bool is_readable(const std::filesystem::path& path);

}  // namespace moraine::detail::os
