// Decides which experts are in VRAM. It keeps the books only: its owner moves the bytes.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <span>
#include <vector>

#include "moraine/memory/expert_layout.hpp"

namespace moraine::detail {

/// Experts are numbered over all layers. Each pick adds 1 to an expert's worth, and worth halves every `half_life`
/// tokens, so both frequency and recency count. Layers whose experts have the same size compete for the same slots.
class expert_cache {
 public:
  static constexpr double half_life = 24;

  struct arrival {
    int expert;
    std::byte* slot;
    int evicted;  ///< -1 if the slot was empty.
  };

  /// `slots` are in the order of `slot_bytes`, and start empty. The cache keeps `addresses` up to date.
  expert_cache(std::span<const expert_layout> layers, int experts, std::span<std::byte* const> slots,
               const std::byte** addresses)
      : experts_(experts), addresses_(addresses), worth_(layers.size() * experts, never), picked_at_(worth_.size(), 0) {
    std::fill_n(addresses, worth_.size(), nullptr);
    std::map<std::int64_t, int> class_of_size;
    for (const auto& layer : layers) {
      class_of_layer_.push_back(class_of_size.try_emplace(layer.bytes, class_of_size.size()).first->second);
    }
    classes_.resize(class_of_size.size());
    std::uint64_t offset = 0;
    for (std::size_t s = 0; s < slots.size(); ++s) {
      classes_[class_of_layer_[s % layers.size()]].push_back({slots[s], offset, -1});
      offset += layers[s % layers.size()].bytes;
    }
  }

  /// Notes a layer's picks for one token. Until the next `begin_layer`, they cannot be evicted.
  void pick(int layer, std::span<const std::int32_t> chosen, std::int64_t token_number) {
    const double now = token_number / half_life;
    for (const int each : chosen) {
      const int expert = layer * experts_ + each;
      const double high = std::max(worth_[expert], now), low = std::min(worth_[expert], now);
      worth_[expert] = high + std::log2(1 + std::exp2(low - high));
      picked_at_[expert] = turn_;
    }
  }

  void begin_layer() { ++turn_; }

  bool holds(int expert) const { return addresses_[expert] != nullptr; }
  double worth(int expert) const { return worth_[expert]; }

  /// Gives an absent expert the slot of the least worthy of its size. The slot is null if there is none to take.
  arrival admit(int expert) {
    slot* victim = nullptr;
    double least = std::numeric_limits<double>::infinity();
    for (auto& each : classes_[class_of_layer_[expert / experts_]]) {
      if (each.expert >= 0 && worth_[each.expert] < least && picked_at_[each.expert] != turn_) {
        victim = &each;
        least = worth_[each.expert];
      }
    }
    return victim ? occupy(*victim, expert) : arrival{expert, nullptr, -1};
  }

  /// Empties the slots that overlap the first `bytes` of the cache's memory.
  void lend(std::uint64_t bytes) {
    for (auto& slots : classes_) {
      for (auto& each : slots) {
        if (each.offset >= bytes) break;
        if (each.expert >= 0) addresses_[std::exchange(each.expert, -1)] = nullptr;
      }
    }
  }

  /// Gives every empty slot the worthiest absent expert of its size. Experts never picked go by number, layers in turn.
  std::vector<arrival> fill() {
    std::vector<arrival> arrivals;
    for (std::size_t c = 0; c < classes_.size(); ++c) {
      if (std::ranges::count(classes_[c], -1, &slot::expert) == 0) continue;
      std::vector<int> absent;
      for (int e = 0; e < experts_; ++e) {
        for (std::size_t layer = 0; layer < class_of_layer_.size(); ++layer) {
          const int expert = static_cast<int>(layer) * experts_ + e;
          if (class_of_layer_[layer] == static_cast<int>(c) && !holds(expert)) absent.push_back(expert);
        }
      }
      std::ranges::stable_sort(absent, std::greater{}, [&](int expert) { return worth_[expert]; });
      // From the far end, so that the best are the last to be lent again.
      auto next = absent.begin();
      for (auto each = classes_[c].rbegin(); each != classes_[c].rend(); ++each) {
        if (each->expert < 0) arrivals.push_back(occupy(*each, *next++));
      }
    }
    return arrivals;
  }

 private:
  static constexpr double never = -1e9;

  struct slot {
    std::byte* address;
    std::uint64_t offset;
    int expert;
  };

  arrival occupy(slot& place, int expert) {
    const int evicted = std::exchange(place.expert, expert);
    if (evicted >= 0) addresses_[evicted] = nullptr;
    addresses_[expert] = place.address;
    return {expert, place.address, evicted};
  }

  int experts_;
  const std::byte** addresses_;
  std::vector<double> worth_;  ///< Its base-2 logarithm as of token 0, so that time passes without any update.
  std::vector<std::int64_t> picked_at_;
  std::int64_t turn_ = 1;
  std::vector<int> class_of_layer_;
  std::vector<std::vector<slot>> classes_;
};

}  // namespace moraine::detail
