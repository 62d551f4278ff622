#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>
#include <optional>
#include <system_error>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail::os {
namespace {

[[noreturn]] void throw_errno(const std::filesystem::path& path, std::string_view action) {
  const std::error_code cause(errno, std::generic_category());
  throw file_error(message(path.string(), ": cannot ", action, ": ", cause.message()), cause);
}

/// Wraps around for a time that is centuries away.
std::int64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

file_stamp stamp_of(const struct stat& status) {
  return {status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size), nanoseconds_of(status.st_mtim)};
}

std::optional<file_stamp> stamp_of(const std::filesystem::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(stamp_of(status)) : std::nullopt;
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
    const auto stamp = stamp_of(output);
    const std::scoped_lock lock(mutex_);
    if (const auto input = stamp ? paths_.find(*stamp) : paths_.end(); input != paths_.end()) {
      throw error(message(output.string(), ": cannot write: it is one of the inputs",
                          input->second == output ? "" : ", " + input->second.string()));
    }
  }

 private:
  std::mutex mutex_;
  int guards_ = 0;
  std::map<file_stamp, std::filesystem::path> paths_;
};

/// A writer holds the lock of its unfinished file. By the time that it is ours, the name may be another file's.
bool lock_as(const descriptor& opened, const std::filesystem::path& name) {
  if (::flock(opened.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat locked{}, named{};
  return ::fstat(opened.get(), &locked) == 0 && ::lstat(name.c_str(), &named) == 0 && locked.st_ino == named.st_ino;
}

/// Always a new file: an old one may be open elsewhere, have a second name, or let others read.
descriptor create_unfinished(const std::filesystem::path& partial, const std::filesystem::path& path, mode_t mode) {
  const auto busy = [&] { return error(message(path.string(), ": another process is writing this file")); };
  input_list::shared().refuse(partial);
  if (const descriptor old(::open(partial.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)); old.get() >= 0) {
    if (!lock_as(old, partial)) throw busy();
    ::unlink(partial.c_str());
  }
  descriptor created(::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (created.get() < 0) throw_errno(errno == EEXIST ? partial : path, "write");
  if (!lock_as(created, partial)) throw busy();
  return created;
}

void write_all(const descriptor& to, const std::filesystem::path& path, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t put = ::write(to.get(), bytes.data(), bytes.size());
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) throw_errno(path, "write");
    bytes = bytes.subspan(put);
  }
}

}  // namespace

descriptor::~descriptor() {
  if (number_ >= 0) ::close(number_);
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer. Regular files ignore the flag.
file::file(std::filesystem::path path, const file_sizes& unfinished)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (descriptor_.get() < 0 || ::fstat(descriptor_.get(), &status) != 0) throw_errno(path_, "open");
  if (S_ISDIR(status.st_mode)) throw error(message(path_.string(), ": is a folder, not a file"));
  if (!S_ISREG(status.st_mode)) throw error(message(path_.string(), ": is not a regular file"));
  stamp_ = stamp_of(status);
  touched_ns_ = nanoseconds_of(status.st_ctim);
  const auto whole = unfinished.find(path_.filename());
  size_ = whole == unfinished.end() ? stamp_.size : whole->second;
  input_list::shared().add(stamp_, path_);
}

void file::read_at(std::uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t got = ::pread(descriptor_.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw_errno(path_, "read");
    if (got == 0) break;
    offset += got;
    into = into.subspan(got);
  }
  check_unchanged();
  if (!into.empty() && offset + into.size() > size_) {
    throw damaged_file(message(path_.string(), ": truncated: it ends before byte ", offset + into.size()));
  }
  std::ranges::fill(into, std::byte{});
}

// A write moves the time before it moves any bytes, so a read that saw them sees that too.
void file::check_unchanged() const {
  struct stat status{};
  if (::fstat(descriptor_.get(), &status) != 0) throw_errno(path_, "read");
  const file_stamp now = stamp_of(status);
  if (now.size == stamp_.size && now.written_ns == stamp_.written_ns) return;
  const char* change = now.size < stamp_.size ? "truncated" : "overwritten";
  throw changed_file(message(path_.string(), ": it was ", change, " while in use"));
}

// With nothing under its name, what is open is the best that there is.
bool file::is_outdated() const { return stamp_of(path_).value_or(stamp_) != stamp_; }

void file::prefetch(std::uint64_t offset, std::uint64_t size) const {
  if (size == 0) return;  // To the system, 0 means "up to the end".
  ::posix_fadvise(descriptor_.get(), static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_WILLNEED);
}

void file::drop_cache(std::uint64_t offset, std::uint64_t size) const {
  if (size == 0) return;  // To the system, 0 means "up to the end".
  ::posix_fadvise(descriptor_.get(), static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_DONTNEED);
}

// By now the path may name another file, or none.
descriptor file::open_direct() const {
  return descriptor(::open(message("/proc/self/fd/", descriptor_.get()).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
}

std::string read_whole(const std::filesystem::path& path, std::uint64_t most_bytes, const std::string& purpose) {
  const std::string action = "read " + purpose;
  const descriptor from(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (from.get() < 0 || ::fstat(from.get(), &status) != 0) throw_errno(path, action);
  input_list::shared().add(stamp_of(status), path);
  std::string bytes;
  for (std::array<char, 16384> piece{}; bytes.size() <= most_bytes;) {
    const ssize_t got = ::read(from.get(), piece.data(), piece.size());
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw_errno(path, action);
    if (got == 0) return bytes;
    bytes.append(piece.data(), got);
  }
  throw unsupported(message(path.string(), ": too large for ", purpose, "; the limit is ", most_bytes / mib, " MiB"));
}

input_guard::input_guard() { input_list::shared().count_guards(1); }

input_guard::~input_guard() { input_list::shared().count_guards(-1); }

void create_private_folders(const std::filesystem::path& path) {
  std::filesystem::path reached;
  for (const std::filesystem::path& part : path) {
    reached /= part;
    if (std::error_code absent; is_directory(reached, absent) || ::mkdir(reached.c_str(), 0700) == 0) continue;
    const int cause = errno;
    if (std::error_code absent; is_directory(reached, absent)) continue;  // Another process was quicker.
    errno = cause == EEXIST ? ENOTDIR : cause;
    throw_errno(reached, "make a folder");
  }
}

output_file::output_file(std::filesystem::path path, readers who) : path_(std::move(path)), descriptor_(-1) {
  struct stat old{};
  const bool replaces = ::stat(path_.c_str(), &old) == 0;
  if (!path_.has_filename() || (replaces && !S_ISREG(old.st_mode))) {
    throw error(message(path_.string(), ": cannot write: not a regular file"));
  }
  input_list::shared().refuse(path_);
  mode_t mode = who == readers::owner ? 0600 : 0666;
  if (replaces && who == readers::anyone) {
    mode &= old.st_mode | 0600;
    if (is_symlink(path_)) path_ = canonical(path_);
  }
  const std::filesystem::path partial = path_.native() + ".partial";
  descriptor_ = create_unfinished(partial, path_, mode);
  partial_ = partial;
}

output_file::~output_file() {
  if (!partial_.empty()) ::unlink(partial_.c_str());
}

void output_file::append(std::span<const std::byte> bytes) {
  write_all(descriptor_, path_, bytes);
  size_ += bytes.size();
}

void output_file::commit() {
  if (::fsync(descriptor_.get()) != 0) throw_errno(path_, "write");
  publish();
  // Some file systems cannot do this for a folder, and the file is in place either way.
  ::fsync(descriptor(::open(absolute(path_).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

void output_file::publish() {
  input_list::shared().refuse(path_);  // It may have been read in the meantime.
  if (::rename(partial_.c_str(), path_.c_str()) != 0) throw_errno(path_, "write");
  partial_.clear();
}

growing_file::growing_file(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666)) {
  if (descriptor_.get() < 0) throw_errno(path_, "write");
}

void growing_file::append(std::span<const std::byte> bytes) { write_all(descriptor_, path_, bytes); }

void growing_file::sync() {
  if (::fsync(descriptor_.get()) != 0) throw_errno(path_, "write");
}

bool growing_file::try_lock() {
  if (::flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) throw_errno(path_, "write");
  return false;
}

folder_lock::folder_lock(const std::filesystem::path& folder)
    : descriptor_(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_.get() < 0) throw_errno(folder, "open");
}

bool folder_lock::try_lock() { return ::flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

bool is_readable(const std::filesystem::path& path) { return ::access(path.c_str(), R_OK) == 0; }

}  // namespace moraine::detail::os
