// The RAM of the prefix cache, in equal blocks. A KV page takes one, and a recurrent state several.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail {

/// Over all layers.
struct sequence_bytes {
  std::uint64_t state = 0, page = 0;

  /// Whole pages of RAM, so that blocks can be pinned apart.
  std::uint64_t block() const { return round_up(std::max({page, state / 256, std::uint64_t{1}}), std::uint64_t{4096}); }
  int state_blocks() const { return static_cast<int>(ceil_div(state, block())); }
  std::uint64_t in_state_block(int index) const { return std::min(block(), state - index * block()); }
};

/// Bytes that lie in several blocks.
struct scattered_bytes {
  std::span<std::byte* const> blocks;
  std::uint64_t block_bytes = 0;

  /// Calls `visit(address, done, count)` for each stretch of a range.
  template <class Visit>
  void for_range(std::uint64_t offset, std::uint64_t bytes, Visit visit) const {
    for (std::uint64_t done = 0; done < bytes;) {
      const std::uint64_t inside = (offset + done) % block_bytes, count = std::min(bytes - done, block_bytes - inside);
      visit(blocks[(offset + done) / block_bytes] + inside, done, count);
      done += count;
    }
  }
};

/// Pinned at the start, since the GPU's page tables for it take VRAM. What cannot be pinned still works.
class block_pool {
 public:
  using pinner = std::function<std::shared_ptr<std::byte>(std::span<std::byte>)>;

  block_pool(std::uint64_t bytes, std::uint64_t block_bytes, const pinner& pin)
      : block_bytes_(block_bytes), memory_(bytes / block_bytes * block_bytes) {
    const std::uint64_t region = round_up(512 * mib, block_bytes);
    for (std::uint64_t done = 0; done < memory_.size(); done += region) {
      if (!pins_.emplace_back(pin({memory_.data() + done, std::min(region, memory_.size() - done)}))) break;
    }
  }

  std::int64_t size() const { return static_cast<std::int64_t>(memory_.size() / block_bytes_); }
  std::int64_t used() const { return fresh_ - std::ssize(returned_); }
  std::int64_t free() const { return size() - used(); }

  /// One must be free.
  std::byte* take() {
    if (returned_.empty()) return memory_.data() + fresh_++ * block_bytes_;
    std::byte* block = returned_.back();
    returned_.pop_back();
    return block;
  }

  void give_back(std::byte* block) { returned_.push_back(block); }

 private:
  std::uint64_t block_bytes_;
  os::pages memory_;
  std::vector<std::shared_ptr<std::byte>> pins_;
  std::int64_t fresh_ = 0;  ///< The first block that has never been taken.
  std::vector<std::byte*> returned_;
};

}  // namespace moraine::detail
