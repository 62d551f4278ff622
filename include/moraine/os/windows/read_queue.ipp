#pragma once

#include <array>
#include <future>

#include "moraine/os/detail/read_ring.hpp"
#include "moraine/os/windows/api.hpp"

namespace moraine::detail::os {

class completion_port {
 public:
  bool usable() const { return port_.get() >= 0; }

  /// A handle belongs to one port for good, so each port opens the file anew.
  direct_file attach(const file& of) const {
    descriptor direct = of.open_direct();
    const bool joined = direct.get() >= 0 && ::CreateIoCompletionPort(handle_of(direct), handle_of(port_), 0, 0);
    return {joined ? std::move(direct) : descriptor(-1)};
  }

  void start(std::size_t slot, const descriptor& from, std::uint64_t offset, std::span<std::byte> into) {
    OVERLAPPED& place = places_[slot] = {};
    place.Offset = static_cast<DWORD>(offset);
    place.OffsetHigh = static_cast<DWORD>(offset >> 32);
    if (::ReadFile(handle_of(from), into.data(), into.size(), nullptr, &place)) return;
    if (::GetLastError() != ERROR_IO_PENDING) ended_.push_back({slot, 0});  // The port will not hear of it.
  }

  void submit() {}

  std::error_code wait() {
    if (!ended_.empty()) return {};
    std::array<OVERLAPPED_ENTRY, 64> entries{};
    ULONG count = 0;
    if (!::GetQueuedCompletionStatusEx(handle_of(port_), entries.data(), entries.size(), &count, 1000, FALSE)) {
      return ::GetLastError() == WAIT_TIMEOUT ? std::error_code() : last_failure();
    }
    // After any failure, a plain read tells its cause.
    for (const OVERLAPPED_ENTRY& each : std::span(entries).first(count)) {
      const bool sound = each.lpOverlapped->Internal == 0;
      ended_.push_back(
          {static_cast<std::size_t>(each.lpOverlapped - places_.data()), sound ? each.dwNumberOfBytesTransferred : 0});
    }
    return {};
  }

  std::optional<finished_read> next() {
    if (ended_.empty()) return std::nullopt;
    const finished_read last = ended_.back();
    ended_.pop_back();
    return last;
  }

 private:
  // A thread counts as running on a port until it waits again. Any number may, since threads take turns at a queue.
  descriptor port_ = owned(::CreateIoCompletionPort(INVALID_HANDLE_VALUE, nullptr, 0, MAXLONG));
  std::array<OVERLAPPED, read_queue::depth> places_{};
  std::vector<finished_read> ended_;
};

/// One thread starts only about 80,000 reads a second, so a second one takes half of a long batch of short reads.
class read_queue::ring {
 public:
  explicit ring(std::uint64_t buffer_bytes) : first_(buffer_bytes) {}

  bool usable() const { return first_.usable(); }
  std::uint64_t direct_bytes() const { return first_.direct_bytes() + (second_ ? second_->direct_bytes() : 0); }

  void read(std::span<const request> requests) {
    const auto is_short = [](const request& each) { return each.into.size() <= sector_bytes; };
    if (requests.size() < depth || !std::ranges::all_of(requests, is_short)) return first_.read(requests);
    if (!second_) second_.emplace(full_depth_bytes(sector_bytes) / 2);
    const std::size_t half = requests.size() / 2;
    // If the first half throws, the future's destructor waits for the second.
    auto rest = std::async(std::launch::async, [&] { second_->read(requests.subspan(half)); });
    first_.read(requests.first(half));
    rest.get();
  }

 private:
  read_ring<completion_port> first_;
  std::optional<read_ring<completion_port>> second_;
};

std::string_view slow_file_system(const std::filesystem::path& /*path*/) { return ""; }

}  // namespace moraine::detail::os
