// How a batch of reads is cut into aligned pieces and kept under way, whatever the system's queue is.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <exception>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/os/detail/open_file.hpp"
#include "moraine/os/memory.hpp"
#include "moraine/os/read_queue.hpp"

namespace moraine::detail::os {

inline constexpr std::uint64_t largest_slot = 256 << 10;

/// Room for a request wherever it starts, unless it must be read in pieces.
inline std::uint64_t slot_for(std::uint64_t request_bytes) {
  return std::min(std::bit_ceil(round_up(request_bytes, sector_bytes) + sector_bytes), largest_slot);
}

inline void read_plainly(std::span<const read_queue::request> requests) {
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

struct direct_file {
  descriptor handle;  ///< Negative if the file has no direct reads.
  std::uint64_t alignment = sector_bytes;
};

struct finished_read {
  std::size_t slot;
  std::uint64_t bytes;      ///< 0 if it was refused.
  std::error_code fault{};  ///< Of the disk, which another kind of read would not get past.
};

/// The system writes only to the slots' buffers, so a read that was given up on can do no harm when it ends.
///
/// A `Port` is the system's queue. `attach` opens a file for it, `start` queues a slot's read and `submit` sends those
/// off. `wait` submits too, and waits up to a second for one to end. `next` takes one that has.
template <class Port>
class read_ring {
 public:
  using request = read_queue::request;

  explicit read_ring(std::uint64_t buffer_bytes) : shared_(std::make_unique<shared>(buffer_bytes)) {}
  read_ring(const read_ring&) = delete;
  read_ring& operator=(const read_ring&) = delete;
  ~read_ring() {
    // A stalled read may yet write there, so those addresses must never be used again.
    if (busy() > 0) std::ignore = shared_.release();
  }

  bool usable() const { return shared_->port.usable(); }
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
  static constexpr std::size_t first_reads = 32;
  static constexpr std::chrono::seconds disk_patience{100};  // A disk that sleeps may take half a minute to spin up.

  /// What the system writes to.
  struct shared {
    explicit shared(std::uint64_t buffer_bytes) : buffers(buffer_bytes) {}

    pages buffers;
    Port port;
  };

  struct slot {
    request piece{};  ///< Its `into` is empty if its batch has given up on it.
    std::uint64_t lead = 0;
  };

  std::size_t busy() const { return slots_.size() - idle_.size(); }

  void cut_buffers(std::uint64_t bytes) {
    if (std::exchange(slot_bytes_, bytes) == bytes) return;
    slots_.assign(std::min<std::uint64_t>(read_queue::depth, shared_->buffers.size() / bytes), {});
    idle_.clear();
    for (slot& each : slots_) idle_.push_back(&each);
  }

  const direct_file& direct_for(const file& of) {
    auto found = files_.find(&of);
    if (found == files_.end()) found = files_.emplace(&of, shared_->port.attach(of)).first;
    return found->second;
  }

  std::byte* buffer(const slot& of) const { return shared_->buffers.data() + (&of - slots_.data()) * slot_bytes_; }

  /// Queues as much from the front of `rest` as a slot holds.
  void start_piece(const direct_file& direct, request& rest) {
    while (idle_.empty()) collect(*rest.from);
    slot& own = *idle_.back();
    idle_.pop_back();
    const std::uint64_t lead = rest.offset % direct.alignment, size = std::min(rest.into.size(), slot_bytes_ - lead);
    own = {{rest.from, rest.offset, rest.into.first(size)}, lead};
    shared_->port.start(&own - slots_.data(), direct.handle, rest.offset - lead,
                        {buffer(own), round_up(lead + size, direct.alignment)});
    // The disk starts on a batch's first reads while the next are prepared. `collect` meets any failure again.
    if (busy() <= first_reads && busy() % 4 == 0) shared_->port.submit();
    rest = {rest.from, rest.offset + size, rest.into.subspan(size)};
  }

  /// Submits what is queued, and finishes the reads that have ended: at least one.
  void collect(const file& blamed) {
    const auto deadline = std::chrono::steady_clock::now() + disk_patience;
    std::optional<finished_read> done;
    while (!done) {
      if (const std::error_code cause = shared_->port.wait()) fail_to("read", blamed.path(), cause);
      done = shared_->port.next();
      if (!done && std::chrono::steady_clock::now() > deadline) {
        throw error(
            message(blamed.path().string(), ": cannot read: the disk was silent for ", disk_patience.count(), " s"));
      }
    }
    // Copying many long reads at once would leave the disk without work.
    for (std::uint64_t bytes = slot_bytes_; done; bytes += slot_bytes_) {
      const slot& own = *idle_.emplace_back(&slots_[done->slot]);
      try {
        if (!own.piece.into.empty() && !failure_) deliver(own, *done);
      } catch (const error&) {
        failure_ = std::current_exception();
      }
      done = bytes < largest_slot ? shared_->port.next() : std::nullopt;
    }
  }

  void deliver(const slot& own, const finished_read& done) {
    const auto& [from, offset, into] = own.piece;
    if (done.fault) fail_to("read", from->path(), done.fault);
    if (done.bytes < own.lead + into.size()) {
      // The file has shrunk, or its file system refuses this kind of read. A plain read tells which.
      read_plainly(std::span(&own.piece, 1));
      return;
    }
    std::memcpy(into.data(), buffer(own) + own.lead, into.size());
    direct_bytes_ += into.size();
  }

  std::unique_ptr<shared> shared_;
  std::uint64_t slot_bytes_ = 0;
  std::vector<slot> slots_;
  std::vector<slot*> idle_;
  std::map<const file*, direct_file> files_;
  std::exception_ptr failure_;  ///< The batch's first, thrown once its other reads have ended.
  std::uint64_t direct_bytes_ = 0;
};

}  // namespace moraine::detail::os
