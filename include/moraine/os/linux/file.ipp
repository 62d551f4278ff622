#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "moraine/os/detail/open_file.hpp"

namespace moraine::detail::os {
namespace {

/// Wraps around for a time that is centuries away.
std::int64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

file_facts facts_in(const struct stat& status) {
  using enum file_facts::type;
  const auto kind = S_ISDIR(status.st_mode) ? folder : other;
  return {S_ISREG(status.st_mode) ? regular : kind,
          {status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size), nanoseconds_of(status.st_mtim)},
          nanoseconds_of(status.st_ctim)};
}

/// Repeats a read or write that a signal has cut off.
template <class Call>
std::optional<std::size_t> bytes_moved_by(Call call) {
  for (;;) {
    if (const ssize_t moved = call(); moved >= 0) return moved;
    if (errno != EINTR) return std::nullopt;
  }
}

/// A writer holds the lock of its unfinished file. By the time that it is ours, the name may be another file's.
bool lock_as(const descriptor& opened, const std::filesystem::path& name) {
  if (::flock(opened.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat locked{}, named{};
  return ::fstat(opened.get(), &locked) == 0 && ::lstat(name.c_str(), &named) == 0 && locked.st_ino == named.st_ino;
}

/// Always a new file: an old one may be open elsewhere, have a second name, or let others read.
descriptor create_unfinished(const std::filesystem::path& partial, const std::filesystem::path& path, mode_t mode) {
  input_list::shared().refuse(partial);
  if (const descriptor old(::open(partial.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)); old.get() >= 0) {
    if (!lock_as(old, partial)) throw busy_file(path);
    ::unlink(partial.c_str());
  }
  descriptor created(::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (created.get() < 0) fail_to("write", errno == EEXIST ? partial : path);
  if (!lock_as(created, partial)) throw busy_file(path);
  return created;
}

}  // namespace

std::error_code last_failure() { return {errno, std::generic_category()}; }

std::optional<file_facts> facts_of(const descriptor& opened) {
  struct stat status{};
  return ::fstat(opened.get(), &status) == 0 ? std::optional(facts_in(status)) : std::nullopt;
}

std::optional<file_facts> facts_of(const std::filesystem::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(facts_in(status)) : std::nullopt;
}

std::optional<file_stamp> state_of(const descriptor& opened) {
  const auto facts = facts_of(opened);
  return facts ? std::optional(facts->stamp) : std::nullopt;
}

// Regular files ignore O_NONBLOCK.
descriptor open_for_ranges(const std::filesystem::path& path) {
  return descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

descriptor open_in_order(const std::filesystem::path& path) {
  return descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

std::optional<std::size_t> read_range(const descriptor& from, std::uint64_t offset, std::span<std::byte> into) {
  return bytes_moved_by([&] { return ::pread(from.get(), into.data(), into.size(), static_cast<off_t>(offset)); });
}

descriptor open_again(const descriptor& opened) { return open_in_order(message("/proc/self/fd/", opened.get())); }

std::optional<std::size_t> read_short(const descriptor& from, std::uint64_t offset, std::span<std::byte> into) {
  return read_range(from, offset, into);
}

std::optional<std::size_t> read_next(const descriptor& from, std::span<std::byte> into) {
  return bytes_moved_by([&] { return ::read(from.get(), into.data(), into.size()); });
}

std::optional<std::size_t> write_next(const descriptor& to, std::span<const std::byte> bytes) {
  return bytes_moved_by([&] { return ::write(to.get(), bytes.data(), bytes.size()); });
}

bool sync_to_disk(const descriptor& written) { return ::fsync(written.get()) == 0; }

bool make_private_folder(const std::filesystem::path& path) { return ::mkdir(path.c_str(), 0700) == 0; }

bool reads_are_cached() { return true; }

descriptor::~descriptor() {
  if (number_ >= 0) ::close(number_);
}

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

output_file::output_file(std::filesystem::path path, readers who) : path_(std::move(path)), descriptor_(-1) {
  mode_t mode = who == readers::owner ? 0600 : 0666;
  if (check_output_name(path_) && who == readers::anyone) {
    mode &= static_cast<mode_t>(status(path_).permissions()) | 0600;
    if (is_symlink(path_)) path_ = canonical(path_);
  }
  const std::filesystem::path partial = path_.native() + ".partial";
  descriptor_ = create_unfinished(partial, path_, mode);
  partial_ = partial;
}

output_file::~output_file() {
  if (!partial_.empty()) ::unlink(partial_.c_str());
}

void output_file::commit() {
  if (!sync_to_disk(descriptor_)) fail_to("write", path_);
  publish();
  // Some file systems cannot do this for a folder, and the file is in place either way.
  ::fsync(descriptor(::open(absolute(path_).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

void output_file::publish() {
  input_list::shared().refuse(path_);  // It may have been read in the meantime.
  if (::rename(partial_.c_str(), path_.c_str()) != 0) fail_to("write", path_);
  partial_.clear();
}

growing_file::growing_file(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666)) {
  if (descriptor_.get() < 0) fail_to("write", path_);
}

bool growing_file::try_lock() {
  if (::flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail_to("write", path_);
  return false;
}

folder_lock::folder_lock(const std::filesystem::path& folder)
    : descriptor_(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_.get() < 0) fail_to("open", folder);
}

bool folder_lock::try_lock() { return ::flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

bool is_readable(const std::filesystem::path& path) { return ::access(path.c_str(), R_OK) == 0; }

bool keep_private(const std::filesystem::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || !is_readable(path)) return false;
  if ((status.st_mode & ALLPERMS & ~S_IRWXU) != 0) ::chmod(path.c_str(), status.st_mode & S_IRWXU);
  return true;
}

void move_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_to("write", to);
}

}  // namespace moraine::detail::os
