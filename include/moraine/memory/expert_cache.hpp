// Decides which experts a tier holds. It keeps the books only: its owner moves the bytes.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "moraine/memory/expert_layout.hpp"

namespace moraine::detail {

/// Experts are numbered over all of a stage's layers. Each pick adds 1 to an expert's worth, and worth halves every
/// `half_life` tokens, so both frequency and recency count.
class expert_worth {
 public:
  static constexpr double half_life = 24;

  /// `ranking` gives some experts a head start, which any real pick outweighs.
  expert_worth(int experts, std::span<const int> ranking) : worth_(experts, never), in_use_at_(experts) {
    for (std::size_t i = 0; i < ranking.size(); ++i) worth_[ranking[i]] = -4 - 8.0 * i / ranking.size();
  }

  void pick(int expert, std::int64_t token_number, double times = 1) {
    const double now = token_number / half_life + (times == 1 ? 0 : std::log2(times));
    const double high = std::max(worth_[expert], now), low = std::min(worth_[expert], now);
    worth_[expert] = high + std::log2(1 + std::exp2(low - high));
  }

  /// Its base-2 logarithm as of token 0, so that time passes without any update.
  double of(int expert) const { return worth_[expert]; }
  bool known(int expert) const { return worth_[expert] > never; }

  /// An expert in use is not evicted until the next turn.
  void next_turn() { ++turn_; }
  void use(int expert) { in_use_at_[expert] = turn_; }
  bool in_use(int expert) const { return in_use_at_[expert] == turn_; }

 private:
  static constexpr double never = -1e9;

  std::vector<double> worth_;
  std::vector<std::int64_t> in_use_at_;
  std::int64_t turn_ = 1;
};

/// The slots of one tier. Layers whose experts have the same size compete for the same slots.
class expert_cache {
 public:
  struct arrival {
    int expert;
    std::byte* slot = nullptr;  ///< Null if it got none.
    int evicted = -1;           ///< -1 if the slot was empty.
  };

  /// `slots` are in the order of `slot_bytes`, and start empty. The cache keeps `addresses` up to date.
  expert_cache(std::span<const expert_layout> layers, int experts, std::span<std::byte* const> slots,
               const std::byte** addresses, const expert_worth& worth)
      : layers_(layers),
        experts_(experts),
        slots_(slots.begin(), slots.end()),
        occupants_(slots.size(), -1),
        listed_at_(slots.size(), empty),
        slot_of_(layers.size() * experts, -1),
        addresses_(addresses),
        worth_(worth) {
    std::fill_n(addresses, slot_of_.size(), nullptr);
    for (int s = 0; s < std::ssize(slots); ++s) class_of(s).emplace(empty, s);
  }

  bool has_room_for_all() const { return slots_.size() == slot_of_.size(); }
  int held() const { return held_; }
  bool holds(int expert) const { return slot_of_[expert] >= 0; }
  int slot_of(int expert) const { return slot_of_[expert]; }
  std::byte* find(int expert) const { return holds(expert) ? slots_[slot_of_[expert]] : nullptr; }

  /// Gives an absent expert an empty slot, or else that of the least worthy below `ceiling`.
  arrival admit(int expert, double ceiling = std::numeric_limits<double>::infinity()) {
    const auto& slots = classes_[size_of(expert)];
    for (auto next = slots.begin(); next != slots.end();) {
      const auto [listed, s] = *next;
      const int occupant = occupants_[s];
      if (occupant < 0) return occupy(s, expert);
      if (listed >= ceiling) break;
      if (listed < worth_.of(occupant)) {
        relist(s);
        next = slots.lower_bound({listed, s});
      } else if (worth_.in_use(occupant)) {
        ++next;
      } else {
        return occupy(s, expert);
      }
    }
    return {expert};
  }

  /// Gives the slot of one expert to another of its size, or with -1 to none.
  void replace(int expert, int successor) { occupy(slot_of_[expert], successor); }

  /// The experts whose slots overlap the first `bytes` of the tier's memory.
  std::vector<int> within(std::uint64_t bytes) const {
    std::vector<int> found;
    std::uint64_t offset = 0;
    for (std::size_t s = 0; s < slots_.size() && offset < bytes; offset += layers_[s++ % layers_.size()].bytes) {
      if (occupants_[s] >= 0) found.push_back(occupants_[s]);
    }
    return found;
  }

  /// Gives empty slots to the worthiest absent experts that are `available`. Unknown ones go by number, layers in
  /// turn. With room for all, each expert gets the slot dealt to its own layer, so that neighbours stay neighbours.
  template <class Available>
  std::vector<arrival> fill(Available available) {
    std::vector<arrival> arrivals;
    for (const auto& [size, slots] : classes_) {
      std::vector<int> vacant, absent;
      for (const auto& [listed, s] : slots) {
        if (occupants_[s] < 0) vacant.push_back(s);
      }
      if (vacant.empty()) continue;
      for (int turn = 0; turn < std::ssize(slot_of_); ++turn) {
        const int expert = turn % std::ssize(layers_) * experts_ + turn / std::ssize(layers_);
        if (size_of(expert) != size || holds(expert) || !available(expert)) continue;
        if (has_room_for_all()) {
          arrivals.push_back(occupy(turn, expert));
        } else {
          absent.push_back(expert);
        }
      }
      std::ranges::stable_sort(absent, std::greater{}, [&](int expert) { return worth_.of(expert); });
      // From the far end, so that the best are the last to be lent.
      auto next = absent.begin();
      for (auto s = vacant.rbegin(); s != vacant.rend() && next != absent.end(); ++s) {
        arrivals.push_back(occupy(*s, *next++));
      }
    }
    std::ranges::sort(arrivals, {}, &arrival::expert);
    return arrivals;
  }

 private:
  /// Slots of one size, by the worth that their experts had when listed. Worth only rises, so a pick leaves the list
  /// as it is, and `admit` corrects the entries that it meets.
  using slot_class = std::set<std::pair<double, int>>;
  static constexpr double empty = -std::numeric_limits<double>::infinity();

  std::int64_t size_of(int expert) const { return layers_[expert / experts_].bytes; }
  slot_class& class_of(int s) { return classes_[layers_[s % layers_.size()].bytes]; }

  void relist(int s) {
    auto& slots = class_of(s);
    auto entry = slots.extract({listed_at_[s], s});
    entry.value().first = listed_at_[s] = occupants_[s] < 0 ? empty : worth_.of(occupants_[s]);
    slots.insert(std::move(entry));
  }

  arrival occupy(int s, int expert) {
    const int evicted = std::exchange(occupants_[s], expert);
    held_ += (expert >= 0 ? 1 : 0) - (evicted >= 0 ? 1 : 0);
    if (evicted >= 0) {
      slot_of_[evicted] = -1;
      addresses_[evicted] = nullptr;
    }
    if (expert >= 0) {
      slot_of_[expert] = s;
      addresses_[expert] = slots_[s];
    }
    relist(s);
    return {expert, slots_[s], evicted};
  }

  std::span<const expert_layout> layers_;
  int experts_, held_ = 0;
  std::vector<std::byte*> slots_;
  std::vector<int> occupants_;
  std::vector<double> listed_at_;
  std::vector<int> slot_of_;
  std::map<std::int64_t, slot_class> classes_;  ///< By size.
  const std::byte** addresses_;
  const expert_worth& worth_;
};

}  // namespace moraine::detail
