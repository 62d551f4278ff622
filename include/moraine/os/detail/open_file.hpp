// The few calls that each system defines for files, and what both build on them.
#pragma once

#include <mutex>
#include <optional>

#include "moraine/os/file.hpp"

namespace moraine::detail::os {

/// What any disk's direct reads must be aligned to, at most.
inline constexpr std::uint64_t sector_bytes = 4096;

struct file_facts {
  enum class type { regular, folder, other };

  type kind = type::other;
  file_stamp stamp{};
  std::int64_t touched_ns = 0;
};

/// Why the thread's last call gave nothing, false or a negative descriptor.
std::error_code last_failure();

std::optional<file_facts> facts_of(const descriptor& opened);
std::optional<file_facts> facts_of(const std::filesystem::path& path);

/// Only its size and time of writing, which are quicker to learn.
std::optional<file_stamp> state_of(const descriptor& opened);

/// For `read_range`. It does not wait for a pipe's writer.
descriptor open_for_ranges(const std::filesystem::path& path);

/// For `read_next`.
descriptor open_in_order(const std::filesystem::path& path);

/// The same file again, for one thread's `read_short`.
descriptor open_again(const descriptor& opened);

// Each moves some of the bytes, and returns how many. 0 is the end of the file.
std::optional<std::size_t> read_range(const descriptor& from, std::uint64_t offset, std::span<std::byte> into);
std::optional<std::size_t> read_short(const descriptor& from, std::uint64_t offset, std::span<std::byte> into);
std::optional<std::size_t> read_next(const descriptor& from, std::span<std::byte> into);
std::optional<std::size_t> write_next(const descriptor& to, std::span<const std::byte> bytes);

bool sync_to_disk(const descriptor& written);
bool make_private_folder(const std::filesystem::path& path);

[[noreturn]] inline void fail_to(std::string_view action, const std::filesystem::path& path,
                                 std::error_code cause = last_failure()) {
  throw file_error(message(path.string(), ": cannot ", action, ": ", cause.message()), cause);
}

inline error busy_file(const std::filesystem::path& path) {
  return error(message(path.string(), ": another process is writing this file"));
}

/// What has been read while there was an `input_guard`.
class input_list {
 public:
  static input_list& shared() {
    static auto& list = *new input_list;  // Threads may still open files while the process exits.
    return list;
  }

  void count_guards(int more) {
    const std::scoped_lock lock(mutex_);
    guards_ += more;
    if (guards_ == 0) paths_.clear();
  }

  void add(const file_stamp& stamp, const std::filesystem::path& path) {
    const std::scoped_lock lock(mutex_);
    if (guards_ > 0) paths_.emplace(stamp, path);
  }

  void refuse(const std::filesystem::path& output) {
    const auto facts = facts_of(output);
    const std::scoped_lock lock(mutex_);
    if (const auto input = facts ? paths_.find(facts->stamp) : paths_.end(); input != paths_.end()) {
      throw error(message(output.string(), ": cannot write: it is one of the inputs",
                          input->second == output ? "" : ", " + input->second.string()));
    }
  }

 private:
  std::mutex mutex_;
  int guards_ = 0;
  std::map<file_stamp, std::filesystem::path> paths_;
};

/// Throws unless an `output_file` may take this name. Returns whether a file has it now.
inline bool check_output_name(const std::filesystem::path& path) {
  const auto old = facts_of(path);
  if (!path.has_filename() || (old && old->kind != file_facts::type::regular)) {
    throw error(message(path.string(), ": cannot write: not a regular file"));
  }
  input_list::shared().refuse(path);
  return old.has_value();
}

}  // namespace moraine::detail::os
