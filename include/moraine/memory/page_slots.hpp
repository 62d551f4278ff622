// Slots for experts in the VRAM of KV pages, for as long as no text needs those.
#pragma once

#include "moraine/core/tensor.hpp"
#include "moraine/memory/expert_cache.hpp"

namespace moraine::detail {

/// They continue a cache's own slots, so each has the size that its number gives it. All pages start free.
class page_slots {
 public:
  struct setting {
    std::span<const expert_layout> layers;
    int first;  ///< The number of the first slot.
    int most;
    int pages;  ///< Of each part.
  };

  /// Takes a slot from each part in turn. So the highest numbers, which get the best experts, are the last to go.
  page_slots(const setting& given, std::span<const paged_view> parts) : first_(given.first), over_page_(given.pages) {
    const auto largest = static_cast<std::int64_t>(largest_expert(given.layers));
    std::vector<std::int64_t> offsets;  // What is left over lies at the start, where pages are seldom free.
    for (const paged_view& part : parts) offsets.push_back(part.page_bytes() * given.pages % largest / 256 * 256);
    for (std::size_t turn = 0, refusals = 0; refusals < parts.size() && std::ssize(slots_) < given.most; ++turn) {
      const paged_view& part = parts[turn % parts.size()];
      std::int64_t& offset = offsets[turn % parts.size()];
      const std::int64_t end = offset + given.layers[(first_ + slots_.size()) % given.layers.size()].bytes;
      refusals = end > part.page_bytes() * given.pages ? refusals + 1 : 0;
      if (refusals > 0) continue;
      for (auto page = offset / part.page_bytes(); page * part.page_bytes() < end; ++page)
        over_page_[page].push_back(static_cast<int>(slots_.size()));
      slots_.push_back(part.data + std::exchange(offset, end));
    }
    taken_.resize(slots_.size());
  }

  std::span<std::byte* const> slots() const { return slots_; }

  /// Call it before the page is written. Returns whether an expert had to leave.
  bool take(int page, expert_cache& cache) {
    const int held = cache.held();
    for (const int slot : over_page_[page]) {
      if (taken_[slot]++ == 0) cache.close(first_ + slot);
    }
    return cache.held() < held;
  }

  void give_back(int page, expert_cache& cache) {
    for (const int slot : over_page_[page]) {
      if (--taken_[slot] == 0) cache.reopen(first_ + slot);
    }
  }

 private:
  int first_;
  std::vector<std::byte*> slots_;
  std::vector<int> taken_;  ///< Of each slot's pages.
  std::vector<std::vector<int>> over_page_;
};

}  // namespace moraine::detail
