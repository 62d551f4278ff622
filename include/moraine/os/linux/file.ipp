#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "moraine/core/error.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail::os {
namespace {

[[noreturn]] void throw_errno(const std::filesystem::path& path, const char* action) {
  const std::string cause = std::generic_category().message(errno);
  throw error(message(path.string(), ": cannot ", action, ": ", cause));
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
file::file(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (descriptor_.get() < 0 || ::fstat(descriptor_.get(), &status) != 0) throw_errno(path_, "open");
  if (S_ISDIR(status.st_mode)) throw error(message(path_.string(), ": is a folder, not a file"));
  if (!S_ISREG(status.st_mode)) throw error(message(path_.string(), ": is not a regular file"));
  size_ = status.st_size;
}

void file::read_at(std::uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t got = ::pread(descriptor_.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw_errno(path_, "read");
    if (got == 0) {
      throw damaged_file(message(path_.string(), ": truncated: it ends before byte ", offset + into.size()));
    }
    offset += got;
    into = into.subspan(got);
  }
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

output_file::output_file(std::filesystem::path path)
    : path_(std::move(path)), partial_(path_.native() + ".partial"), descriptor_(-1) {
  std::error_code ignored;
  if (const auto old = status(path_, ignored); !path_.has_filename() || (exists(old) && !is_regular_file(old))) {
    throw error(message(path_.string(), ": cannot write: not a regular file"));
  }
  descriptor_ = descriptor(::open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
  if (descriptor_.get() < 0) throw_errno(path_, "write");
  if (::flock(descriptor_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw error(message(path_.string(), ": another process is writing this file"));
  }
  if (::ftruncate(descriptor_.get(), 0) != 0) throw_errno(path_, "write");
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
}

void output_file::publish() {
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

bool is_readable(const std::filesystem::path& path) { return ::access(path.c_str(), R_OK) == 0; }

}  // namespace moraine::detail::os
