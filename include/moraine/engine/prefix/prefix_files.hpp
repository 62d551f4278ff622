// The files of the prefix cache: their format, and a thread that writes them.
#pragma once

#include <array>
#include <boost/hash2/xxhash.hpp>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail {

/// Comes before the contents. The checksum covers the file's name too, so a file cannot stand in for another.
struct prefix_file_header {
  static constexpr std::uint64_t current_version = 1;

  std::array<char, 8> magic{'M', 'O', 'R', 'A', 'I', 'N', 'E', 'P'};
  std::uint64_t version = current_version;
  std::uint64_t bytes = 0, checksum = 0;

  static prefix_file_header of(const std::filesystem::path& path, std::span<const std::byte> contents) {
    const std::string name = path.filename().string();
    boost::hash2::xxhash_64 hash;
    hash.update(name.data(), name.size());
    hash.update(contents.data(), contents.size());
    return {.bytes = contents.size(), .checksum = hash.result()};
  }

  bool operator==(const prefix_file_header&) const = default;
};

/// False unless the file is sound and its contents have exactly this size.
inline bool read_prefix_file(const std::filesystem::path& path, std::span<std::byte> contents) {
  try {
    const os::file file(path);
    prefix_file_header header;
    if (file.size() != sizeof header + contents.size()) return false;
    file.read_at(0, std::as_writable_bytes(std::span(&header, 1)));
    file.read_at(sizeof header, contents);
    return header == prefix_file_header::of(path, contents);
  } catch (const error&) {
    return false;
  }
}

/// Writes and removes files in order. One that cannot be written is missing when it is read, which costs only time.
class prefix_writer {
 public:
  prefix_writer() : thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  /// Empty contents remove the file. Waits while the disk is far behind.
  void put(std::filesystem::path path, std::vector<std::byte> contents) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queued_bytes_ < 8 * mib; });
    queued_bytes_ += contents.size();
    queue_.push_back({std::move(path), std::move(contents)});
    changed_.notify_all();
  }

  void drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queue_.empty(); });
  }

 private:
  struct change {
    std::filesystem::path path;
    std::vector<std::byte> contents;
  };

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !queue_.empty(); })) {
      const change& next = queue_.front();
      lock.unlock();
      if (next.contents.empty() || !write(next)) {
        std::error_code ignored;
        remove(next.path, ignored);
      }
      lock.lock();
      queued_bytes_ -= next.contents.size();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  /// The checksum catches what a power cut leaves, so nothing waits for the disk itself.
  static bool write(const change& next) {
    try {
      const auto header = prefix_file_header::of(next.path, next.contents);
      os::output_file file(next.path);
      file.append(std::as_bytes(std::span(&header, 1)));
      file.append(next.contents);
      file.publish();
      return true;
    } catch (const error&) {
      return false;
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<change> queue_;
  std::uint64_t queued_bytes_ = 0;
  std::jthread thread_;  ///< Last, so that it is joined first. It empties the queue before it ends.
};

}  // namespace moraine::detail
