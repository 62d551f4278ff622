#pragma once

#include <vector>

#include "moraine/gguf/direct_reader.hpp"
#include "moraine/os/read_queue.hpp"

namespace moraine::detail {

direct_reader::direct_reader(const gguf::model& file)
    : file_(file), queue_(std::make_unique<os::read_queue>(buffer_bytes)) {}

direct_reader::~direct_reader() = default;

void direct_reader::read(std::span<const request> requests) {
  std::vector<os::read_queue::request> pieces;
  pieces.reserve(requests.size());
  for (const auto& [tensor, offset, into] : requests) {
    pieces.push_back({&file_.shard_with(*tensor, offset, into.size()), tensor->offset + offset, into});
  }
  queue_->read(pieces);
}

}  // namespace moraine::detail
