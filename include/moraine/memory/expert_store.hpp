// The RAM behind the expert slots, in one region for each layer, so that it can be pinned a step at a time.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "moraine/cpu/worker_pool.hpp"
#include "moraine/memory/expert_layout.hpp"
#include "moraine/memory/pin_budget.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail {

/// For unused memory that is about to be pinned: the driver would fault its pages in on one thread.
inline void touch_pages(std::span<std::byte> bytes, cpu::worker_pool& pool) {
  constexpr std::size_t share = 2 * mib, page = 4096;
  pool.for_each(ceil_div(bytes.size(), share), [&](int piece) {
    const auto end = std::min(bytes.size(), (piece + 1) * share);
    for (auto offset = piece * share; offset < end; offset += page) bytes[offset] = {};
  });
}

class expert_store {
 public:
  /// A region may fill its last huge page.
  static constexpr std::uint64_t region_overhead = 2 * mib;

  /// Slots are in the order of `slot_bytes`.
  expert_store(std::span<const expert_layout> layers, int slots) : slots_(slots) {
    const int count = static_cast<int>(layers.size());
    for (int l = 0; l < std::min(count, slots); ++l) {
      // The spare page keeps regions apart: one transfer cannot span two that were pinned separately.
      auto& memory =
          regions_.emplace_back(os::pages(ceil_div(slots - l, count) * layers[l].bytes + page), nullptr).memory;
      for (int s = l; s < slots; s += count) slots_[s] = memory.data() + s / count * layers[l].bytes;
    }
  }

  std::span<std::byte* const> slots() const { return slots_; }

  /// Goes on until `pin` refuses. Returns the bytes that stay pageable.
  std::uint64_t pin_with(const pin_budget::pinner& pin, cpu::worker_pool& pool) {
    std::uint64_t pageable = 0;
    for (auto& each : regions_) {
      const std::span bytes(each.memory.data(), each.memory.size());
      touch_pages(bytes, pool);
      if (pageable == 0) each.mapped = pin(bytes);
      if (!each.mapped) pageable += bytes.size();
    }
    return pageable;
  }

  /// The GPU's address for a slot, or null if it is not pinned.
  std::byte* mapped(int slot) const {
    const auto& home = regions_[slot % regions_.size()];
    return home.mapped ? home.mapped.get() + (slots_[slot] - home.memory.data()) : nullptr;
  }

 private:
  static constexpr std::uint64_t page = 4096;

  struct region {
    os::pages memory;
    std::shared_ptr<std::byte> mapped;
  };

  std::vector<region> regions_;
  std::vector<std::byte*> slots_;
};

}  // namespace moraine::detail
