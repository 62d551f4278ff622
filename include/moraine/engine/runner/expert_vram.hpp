// The VRAM that a stage takes last: slots for experts, and the scratch of a span.
#pragma once

#include <optional>
#include <vector>

#include "moraine/core/arena.hpp"
#include "moraine/memory/expert_layout.hpp"

namespace moraine::detail {

/// The scratch starts it, and lies over the first slots unless all experts are resident.
class expert_vram {
 public:
  struct setting {
    std::span<const expert_layout> layers;
    int slots;
    bool offloads;
    std::uint64_t span_bytes;
    std::uint64_t room;  ///< What is free now, but for the reserve.
  };

  /// If the driver or another program took more than the plan expected, a cache shrinks to the room.
  template <class Allocate>
  expert_vram(const setting& given, Allocate allocate, const arena::allocator& separately)
      : slots_(given.offloads ? slots_within(given.layers, given.slots, given.room) : given.slots) {
    const std::uint64_t bytes = slot_bytes(given.layers, static_cast<int>(slots_.size()));
    const std::uint64_t before_slots = given.offloads ? 0 : given.span_bytes;
    memory_ = allocate(std::max(before_slots + bytes, given.span_bytes));
    span_capacity_ = given.offloads ? std::max(bytes, given.span_bytes) : given.span_bytes;
    pieces_.emplace(memory_.get() + before_slots, bytes, separately);
    for (std::size_t s = 0; s < slots_.size(); ++s)
      slots_[s] = pieces_->take<std::byte>(given.layers[s % given.layers.size()].bytes);
  }

  std::span<std::byte* const> slots() const { return slots_; }
  std::byte* scratch() const { return memory_.get(); }
  std::uint64_t span_capacity() const { return span_capacity_; }

 private:
  std::vector<std::byte*> slots_;
  std::shared_ptr<std::byte> memory_;
  std::uint64_t span_capacity_ = 0;
  std::optional<arena> pieces_;
};

}  // namespace moraine::detail
