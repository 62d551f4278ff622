// The encoder's rows for the latest pictures, in RAM of a fixed size.
#pragma once

#include <cstring>

#include "moraine/engine/runner/prompt.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail {

class held_rows {
 public:
  struct key {
    digest scope, content;
    int count;

    bool operator==(const key&) const = default;
  };

  held_rows(int capacity, int width)
      : capacity_(capacity), width_(width), memory_(at(capacity, width) * sizeof(float)) {}

  int capacity() const { return capacity_; }

  /// Null if they are not held. Valid until the next `make_room`.
  const float* find(const key& picture) const {
    const auto found = std::ranges::find(entries_, picture, &entry::picture);
    return found == entries_.end() ? nullptr : row(found->first);
  }

  /// Makes them the last to go. False if they are not held.
  bool use(const key& picture) {
    const auto found = std::ranges::find(entries_, picture, &entry::picture);
    if (found != entries_.end()) found->used = ++clock_;
    return found != entries_.end();
  }

  /// Drops the pictures that were used longest ago, and returns where `add` expects so many rows.
  float* make_room(int count) {
    if (end() + count <= capacity_) return row(end());
    for (int held = end(); held + count > capacity_;) {
      const auto oldest = std::ranges::min_element(entries_, {}, &entry::used);
      held -= oldest->picture.count;
      entries_.erase(oldest);
    }
    int next = 0;
    for (entry& each : entries_) {
      std::memmove(row(next), row(each.first), at(each.picture.count, width_) * sizeof(float));
      each.first = next;
      next += each.picture.count;
    }
    return row(next);
  }

  void add(const key& picture) { entries_.push_back({picture, end(), ++clock_}); }

 private:
  struct entry {
    key picture;
    int first;
    std::int64_t used;
  };

  int end() const { return entries_.empty() ? 0 : entries_.back().first + entries_.back().picture.count; }
  float* row(int index) const { return reinterpret_cast<float*>(memory_.data()) + at(index, width_); }

  int capacity_, width_;
  os::pages memory_;
  std::vector<entry> entries_;  ///< In the order of their rows, which leave no gap.
  std::int64_t clock_ = 0;
};

}  // namespace moraine::detail
