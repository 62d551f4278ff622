// Orders a layer's likeliest misses while the layer before it runs, and keeps the books of what arrived in time.
#pragma once

#include "moraine/core/mailbox.hpp"
#include "moraine/memory/expert_tiers.hpp"
#include "moraine/memory/routing_forecast.hpp"

namespace moraine::detail {

/// RAM must have a copy of every expert, since a fetch may be stopped half way.
class expert_prefetch {
 public:
  /// An expert that was ordered ahead and picked, but that the router did not find.
  struct late_expert {
    int expert;
    expert_order rest;
  };

  expert_prefetch(expert_tiers& tiers, int experts) : tiers_(tiers), experts_(experts) {}

  /// Fills the orders in the mailbox of the layer before `layer`. `expected` is from `forecast.predict`.
  void order(int layer, const routing_forecast& forecast, std::span<const float> expected, miss_mailbox& box) {
    const auto absent = [&](int expert) {
      tiers_.worth().use(expert);  // One that is likely must not make room for another.
      return !tiers_.vram().holds(expert) && tiers_.mapped(expert);
    };
    list_likely(forecast, layer, expected, room_, absent, likely_);
    std::ranges::fill(box.ahead, expert_order{});
    listed_.clear();
    for (const auto [expert, chance] : likely_) {
      const auto arrival = tiers_.vram().admit(expert, chance + tiers_.worth().of(expert));
      if (!arrival.slot) continue;
      box.ahead[listed_.size()] = {arrival.slot, tiers_.mapped(expert), arrival.evicted, order_kind::stay, expert};
      listed_.push_back(expert);
    }
  }

  /// Call it at the start of the layer's turn. Experts that are whole stay, and so does one that was begun and picked.
  std::span<const late_expert> settle(int layer, const miss_mailbox& box, int pairs) {
    late_.clear();
    if (listed_.empty()) return late_;
    const std::int64_t bytes = round_up<std::int64_t>(tiers_.layers()[layer].bytes, ahead_list::piece_bytes);
    std::int64_t left = at(box.claimed, ahead_list::piece_bytes);
    // Each order evicts an expert, also one that is never begun. So they are only a few more than the link manages.
    const std::size_t whole = std::min<std::size_t>(left / bytes, listed_.size());
    if (whole < listed_.size() || whole == room_) room_ = std::min<std::size_t>(whole + 2, max_ahead);
    for (const int expert : listed_) {
      const auto done = static_cast<std::int32_t>(std::min(left, bytes));
      left -= done;
      std::byte* slot = tiers_.vram().find(expert);
      if (done > 0 && missed(box, pairs, expert - layer * experts_)) {
        late_.push_back(
            {expert, {slot, done < bytes ? tiers_.mapped(expert) : nullptr, -1, order_kind::stay, 0, done}});
      } else if (done < bytes) {
        tiers_.vram().replace(expert, -1);
      }
      tiers_.worth().use(expert);  // The GPU may yet enter its address.
    }
    listed_.clear();
    return late_;
  }

  /// For a step that ends before the layer. Nothing stops the GPU then, so all that was ordered arrives.
  void forget() { listed_.clear(); }

 private:
  /// Each row looks for itself, so one may find what another did not.
  static bool missed(const miss_mailbox& box, int pairs, int expert) {
    for (int pair = 0; pair < pairs; ++pair) {
      if (box.chosen[pair] == expert && box.absent[pair] != 0) return true;
    }
    return false;
  }

  expert_tiers& tiers_;
  int experts_;
  std::size_t room_ = 2;
  std::vector<int> listed_;
  std::vector<likely_expert> likely_;
  std::vector<late_expert> late_;
};

}  // namespace moraine::detail
