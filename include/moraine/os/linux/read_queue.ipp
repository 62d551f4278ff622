#pragma once

#include <liburing.h>

#include <algorithm>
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
constexpr std::uint64_t slot_bytes = 256 << 10;
constexpr std::chrono::seconds disk_patience{30};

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

/// The kernel writes only to the slots' buffers, so a read that was given up on can do no harm when it ends.
class read_queue::ring {
 public:
  explicit ring(std::uint64_t slots) : buffers_(std::make_unique<pages>(slots * slot_bytes)), slots_(slots) {
    started_ = io_uring_queue_init(slots, &ring_, 0) == 0;
  }
  ring(const ring&) = delete;
  ring& operator=(const ring&) = delete;
  ~ring() {
    if (started_) io_uring_queue_exit(&ring_);
    // A stalled read may yet write to its buffer, so those addresses must never be used again.
    if (std::ranges::any_of(slots_, &slot::busy)) std::ignore = buffers_.release();
  }

  /// Waiting with a deadline needs Linux 5.11.
  bool usable() const { return started_ && (ring_.features & IORING_FEAT_EXT_ARG) != 0; }
  std::uint64_t direct_bytes() const { return direct_bytes_; }

  void read(std::span<const request> requests) {
    for (slot& each : slots_) each.piece.into = {};
    awaited_ = 0;
    failure_ = nullptr;
    std::vector<request> plain;
    for (request rest : requests) {
      const int direct = direct_descriptor(*rest.from);
      if (direct < 0) plain.push_back(rest);
      while (direct >= 0 && !rest.into.empty() && !failure_) start_piece(direct, rest);
    }
    while (awaited_ > 0) collect(*std::ranges::find_if(slots_, &slot::awaited)->piece.from);
    if (failure_) std::rethrow_exception(failure_);
    read_plainly(plain);
  }

 private:
  struct slot {
    request piece{};
    bool busy = false;

    bool awaited() const { return busy && !piece.into.empty(); }
  };

  int direct_descriptor(const file& of) {
    auto found = descriptors_.find(&of);
    if (found == descriptors_.end()) found = descriptors_.emplace(&of, of.open_direct()).first;
    return found->second.get();
  }

  std::byte* buffer(const slot& of) const { return buffers_->data() + (&of - slots_.data()) * slot_bytes; }

  /// Queues as much from the front of `rest` as a slot holds.
  void start_piece(int direct, request& rest) {
    while (std::ranges::all_of(slots_, &slot::busy)) collect(*rest.from);
    slot& idle = *std::ranges::find(slots_, false, &slot::busy);
    const std::uint64_t lead = rest.offset % sector_bytes, size = std::min(rest.into.size(), slot_bytes - lead);
    idle = {{rest.from, rest.offset, rest.into.first(size)}, true};
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);  // There is one for each slot.
    io_uring_prep_read(entry, direct, buffer(idle), round_up(lead + size, sector_bytes), rest.offset - lead);
    io_uring_sqe_set_data(entry, &idle);
    ++awaited_;
    rest = {rest.from, rest.offset + size, rest.into.subspan(size)};
  }

  /// Submits what is queued, and finishes one read.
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
    slot& own = *static_cast<slot*>(io_uring_cqe_get_data(done));
    const int result = done->res;
    io_uring_cqe_seen(&ring_, done);
    const bool wanted = own.awaited();
    own.busy = false;
    awaited_ -= wanted;
    if (!wanted || failure_) return;
    try {
      deliver(own, result);
    } catch (const error&) {
      failure_ = std::current_exception();
    }
  }

  void deliver(const slot& done, int result) {
    const auto& [from, offset, into] = done.piece;
    const std::uint64_t lead = offset % sector_bytes;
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
  std::vector<slot> slots_;
  std::map<const file*, descriptor> descriptors_;
  io_uring ring_{};
  bool started_ = false;
  int awaited_ = 0;             ///< Busy slots that belong to the present batch.
  std::exception_ptr failure_;  ///< Its first, thrown once the others have ended.
  std::uint64_t direct_bytes_ = 0;
};

read_queue::read_queue(std::uint64_t buffer_bytes) {
  if (buffer_bytes < slot_bytes) return;
  ring_ = std::make_unique<ring>(buffer_bytes / slot_bytes);
  if (!ring_->usable()) ring_.reset();
}

read_queue::~read_queue() = default;

void read_queue::read(std::span<const request> requests) { ring_ ? ring_->read(requests) : read_plainly(requests); }

std::uint64_t read_queue::direct_bytes() const { return ring_ ? ring_->direct_bytes() : 0; }

}  // namespace moraine::detail::os
