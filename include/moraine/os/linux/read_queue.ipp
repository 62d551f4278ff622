#pragma once

#include <liburing.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>

#include "moraine/os/detail/read_ring.hpp"

namespace moraine::detail::os {

class uring_port {
 public:
  uring_port() : started_(io_uring_queue_init(read_queue::depth, &ring_, 0) == 0) {}
  uring_port(const uring_port&) = delete;
  uring_port& operator=(const uring_port&) = delete;
  ~uring_port() {
    if (started_) io_uring_queue_exit(&ring_);
  }

  /// Waiting with a deadline needs Linux 5.11.
  bool usable() const { return started_ && (ring_.features & IORING_FEAT_EXT_ARG) != 0; }

  static direct_file attach(const file& of) {
    descriptor direct = of.open_direct();
    const std::uint64_t alignment = alignment_for(direct);
    return {std::move(direct), alignment};
  }

  void start(std::size_t slot, const descriptor& from, std::uint64_t offset, std::span<std::byte> into) {
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);  // There is one for each slot.
    io_uring_prep_read(entry, from.get(), into.data(), into.size(), offset);
    io_uring_sqe_set_data64(entry, slot);
  }

  void submit() { io_uring_submit(&ring_); }

  std::error_code wait() {
    io_uring_cqe* done = nullptr;
    __kernel_timespec second{1, 0};
    const int result = io_uring_submit_and_wait_timeout(&ring_, &done, 1, &second, nullptr);
    if (result >= 0 || result == -ETIME || result == -EINTR || result == -EAGAIN) return {};
    return {-result, std::generic_category()};
  }

  std::optional<finished_read> next() {
    io_uring_cqe* done = nullptr;
    if (io_uring_peek_cqe(&ring_, &done) != 0) return std::nullopt;
    finished_read result{io_uring_cqe_get_data64(done), static_cast<std::uint64_t>(std::max(done->res, 0))};
    if (done->res == -EIO) result.fault = make_error_code(std::errc::io_error);
    io_uring_cqe_seen(&ring_, done);
    return result;
  }

 private:
  /// Most disks have smaller sectors, and then a short read moves an eighth of the bytes. Other file systems than these
  /// answer a read that is not aligned through their cache, in place of refusing it.
  static std::uint64_t alignment_for(const descriptor& direct) {
    constexpr std::uint64_t small = 512;
    constexpr std::int64_t xfs_magic = 0x58465342;
    struct statfs system{};
    if (::fstatfs(direct.get(), &system) != 0 || (system.f_type != EXT4_SUPER_MAGIC && system.f_type != xfs_magic))
      return sector_bytes;
    alignas(sector_bytes) std::byte trial[small];
    return ::pread(direct.get(), trial, small, small) > 0 ? small : sector_bytes;
  }

  io_uring ring_{};
  bool started_;
};

class read_queue::ring : public read_ring<uring_port> {
 public:
  using read_ring::read_ring;
};

std::string_view slow_file_system(const std::filesystem::path& path) {
  struct statfs system{};
  return ::statfs(path.c_str(), &system) == 0 ? slow_file_system(system.f_type) : "";
}

}  // namespace moraine::detail::os
