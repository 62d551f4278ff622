#pragma once

#include <liburing.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <exception>
#include <map>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/os/memory.hpp"
#include "moraine/os/read_queue.hpp"

namespace moraine::detail::os {
namespace {

constexpr std::uint64_t sector_bytes = 4096;  // What any disk's direct reads must be aligned to, at most.
constexpr std::uint64_t largest_slot = 256 << 10;
constexpr std::size_t first_reads = 32;
constexpr std::chrono::seconds disk_patience{100};  // A disk that sleeps may take half a minute to spin up.

/// Room for a request wherever it starts, unless it must be read in pieces.
std::uint64_t slot_for(std::uint64_t request_bytes) {
  return std::min(std::bit_ceil(round_up(request_bytes, sector_bytes) + sector_bytes), largest_slot);
}

/// Most disks have smaller sectors, and then a short read moves an eighth of the bytes. Other file systems than these
/// answer a read that is not aligned through their cache, in place of refusing it.
std::uint64_t alignment_for(const descriptor& direct) {
  constexpr std::uint64_t small = 512;
  constexpr long xfs_magic = 0x58465342;
  struct statfs system{};
  if (::fstatfs(direct.get(), &system) != 0 || (system.f_type != EXT4_SUPER_MAGIC && system.f_type != xfs_magic))
    return sector_bytes;
  alignas(sector_bytes) std::byte trial[small];
  return ::pread(direct.get(), trial, small, small) > 0 ? small : sector_bytes;
}

void read_plainly(std::span<const read_queue::request> requests) {
  constexpr std::uint64_t ahead_bytes = 16 * mib;  // Asking early gives plain reads a deep queue too.
  auto unasked = requests.begin();
  std::uint64_t asked_bytes = 0;
  for (const auto& [from, offset, into] : requests) {
    for (; unasked != requests.end() && asked_bytes < ahead_bytes; ++unasked) {
      unasked->from->prefetch(unasked->offset, unasked->into.size());
      asked_bytes += unasked->into.size();
    }
    from->read_at(offset, into);
    asked_bytes -= into.size();
    // The system forgets only whole pages.
    const std::uint64_t lead = offset % sector_bytes;
    from->drop_cache(offset - lead, round_up(lead + into.size(), sector_bytes));
  }
}

}  // namespace

std::string_view slow_file_system(long type) {
  constexpr long fuse_magic = 0x65735546;
  return type == V9FS_MAGIC ? "9p" : type == fuse_magic ? "FUSE" : "";
}

std::string_view slow_file_system(const std::filesystem::path& path) {
  struct statfs system{};
  return ::statfs(path.c_str(), &system) == 0 ? slow_file_system(system.f_type) : "";
}

/// The kernel writes only to the slots' buffers, so a read that was given up on can do no harm when it ends.
class read_queue::ring {
 public:
  explicit ring(std::uint64_t buffer_bytes) : buffers_(std::make_unique<pages>(buffer_bytes)) {
    started_ = io_uring_queue_init(depth, &ring_, 0) == 0;
  }
  ring(const ring&) = delete;
  ring& operator=(const ring&) = delete;
  ~ring() {
    if (started_) io_uring_queue_exit(&ring_);
    // A stalled read may yet write to its buffer, so those addresses must never be used again.
    if (busy() > 0) std::ignore = buffers_.release();
  }

  /// Waiting with a deadline needs Linux 5.11.
  bool usable() const { return started_ && (ring_.features & IORING_FEAT_EXT_ARG) != 0; }
  std::uint64_t direct_bytes() const { return direct_bytes_; }

  void read(std::span<const request> requests) {
    if (requests.empty()) return;
    for (slot& each : slots_) each.piece.into = {};
    while (busy() > 0) collect(*requests[0].from);
    failure_ = nullptr;
    const auto size_of = [](const request& each) { return each.into.size(); };
    cut_buffers(slot_for(size_of(std::ranges::max(requests, {}, size_of))));
    std::vector<request> plain;
    const file* last = nullptr;
    for (request rest : requests) {
      const direct_file& direct = direct_for(*rest.from);
      if (direct.handle.get() < 0) plain.push_back(rest);
      while (direct.handle.get() >= 0 && !rest.into.empty() && !failure_) start_piece(direct, rest);
      last = rest.from;
    }
    while (busy() > 0) collect(*last);
    if (failure_) std::rethrow_exception(failure_);
    for (const file* checked = nullptr; const request& each : requests) {
      if (std::exchange(checked, each.from) != each.from) checked->check_unchanged();
    }
    read_plainly(plain);
  }

 private:
  struct slot {
    request piece{};  ///< Its `into` is empty if its batch has given up on it.
    std::uint64_t lead = 0;
  };

  struct direct_file {
    descriptor handle;
    std::uint64_t alignment = alignment_for(handle);
  };

  std::size_t busy() const { return slots_.size() - idle_.size(); }

  void cut_buffers(std::uint64_t bytes) {
    if (std::exchange(slot_bytes_, bytes) == bytes) return;
    slots_.assign(std::min<std::uint64_t>(depth, buffers_->size() / bytes), {});
    idle_.clear();
    for (slot& each : slots_) idle_.push_back(&each);
  }

  const direct_file& direct_for(const file& of) {
    auto found = files_.find(&of);
    if (found == files_.end()) found = files_.emplace(&of, direct_file{of.open_direct()}).first;
    return found->second;
  }

  std::byte* buffer(const slot& of) const { return buffers_->data() + (&of - slots_.data()) * slot_bytes_; }

  /// Queues as much from the front of `rest` as a slot holds.
  void start_piece(const direct_file& direct, request& rest) {
    while (idle_.empty()) collect(*rest.from);
    slot& own = *idle_.back();
    idle_.pop_back();
    const std::uint64_t lead = rest.offset % direct.alignment, size = std::min(rest.into.size(), slot_bytes_ - lead);
    own = {{rest.from, rest.offset, rest.into.first(size)}, lead};
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);  // There is one for each slot.
    io_uring_prep_read(entry, direct.handle.get(), buffer(own), round_up(lead + size, direct.alignment),
                       rest.offset - lead);
    io_uring_sqe_set_data(entry, &own);
    // The disk starts on a batch's first reads while the next are prepared. `collect` meets any failure again.
    if (busy() <= first_reads && busy() % 4 == 0) io_uring_submit(&ring_);
    rest = {rest.from, rest.offset + size, rest.into.subspan(size)};
  }

  /// Submits what is queued, and finishes the reads that have ended: at least one.
  void collect(const file& blamed) {
    const auto deadline = std::chrono::steady_clock::now() + disk_patience;
    io_uring_cqe* done = nullptr;
    do {
      __kernel_timespec second{1, 0};
      const int result = io_uring_submit_and_wait_timeout(&ring_, &done, 1, &second, nullptr);
      if (result < 0 && result != -ETIME && result != -EINTR && result != -EAGAIN) throw refusal(blamed, -result);
      if (std::chrono::steady_clock::now() > deadline && io_uring_cq_ready(&ring_) == 0) {
        throw error(
            message(blamed.path().string(), ": cannot read: the disk was silent for ", disk_patience.count(), " s"));
      }
    } while (io_uring_peek_cqe(&ring_, &done) != 0);
    // Copying many long reads at once would leave the disk without work.
    for (std::uint64_t bytes = 0; bytes < largest_slot && io_uring_peek_cqe(&ring_, &done) == 0; bytes += slot_bytes_) {
      slot& own = *idle_.emplace_back(static_cast<slot*>(io_uring_cqe_get_data(done)));
      const int result = done->res;
      io_uring_cqe_seen(&ring_, done);
      if (own.piece.into.empty() || failure_) continue;
      try {
        deliver(own, result);
      } catch (const error&) {
        failure_ = std::current_exception();
      }
    }
  }

  void deliver(const slot& done, int result) {
    const auto& [from, offset, into] = done.piece;
    const std::uint64_t lead = done.lead;
    if (result == -EIO) throw refusal(*from, EIO);
    if (std::cmp_less(result, lead + into.size())) {
      // The file has shrunk, or its file system refuses this kind of read. A plain read tells which.
      read_plainly(std::span(&done.piece, 1));
      return;
    }
    std::memcpy(into.data(), buffer(done) + lead, into.size());
    direct_bytes_ += into.size();
  }

  static error refusal(const file& from, int code) {
    return error(message(from.path().string(), ": cannot read: ", std::generic_category().message(code)));
  }

  std::unique_ptr<pages> buffers_;
  std::uint64_t slot_bytes_ = 0;
  std::vector<slot> slots_;
  std::vector<slot*> idle_;
  std::map<const file*, direct_file> files_;
  io_uring ring_{};
  bool started_ = false;
  std::exception_ptr failure_;  ///< The batch's first, thrown once its other reads have ended.
  std::uint64_t direct_bytes_ = 0;
};

std::uint64_t read_queue::full_depth_bytes(std::uint64_t request_bytes) { return depth * slot_for(request_bytes); }

read_queue::read_queue(std::uint64_t buffer_bytes) {
  if (buffer_bytes < largest_slot) return;
  ring_ = std::make_unique<ring>(buffer_bytes);
  if (!ring_->usable()) ring_.reset();
}

read_queue::~read_queue() = default;

void read_queue::read(std::span<const request> requests) { ring_ ? ring_->read(requests) : read_plainly(requests); }

std::uint64_t read_queue::direct_bytes() const { return ring_ ? ring_->direct_bytes() : 0; }

}  // namespace moraine::detail::os
