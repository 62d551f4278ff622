#pragma once

#include "moraine/os/detail/read_ring.hpp"

#ifdef _WIN32
#include "moraine/os/windows/read_queue.ipp"
#else
#include "moraine/os/linux/read_queue.ipp"
#endif

namespace moraine::detail::os {

std::string_view slow_file_system(std::int64_t type) {
  constexpr std::int64_t plan9_magic = 0x01021997, fuse_magic = 0x65735546;
  return type == plan9_magic ? "9p" : type == fuse_magic ? "FUSE" : "";
}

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
