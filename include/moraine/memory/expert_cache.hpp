// Decides which experts a tier holds. It keeps the books only: its owner moves the bytes.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "moraine/memory/expert_layout.hpp"
#include "moraine/memory/expert_worth.hpp"

namespace moraine::detail {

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
        slot_of_(layers.size() * experts, -1),
        members_(layers.size()),
        least_(layers.size()),
        addresses_(addresses),
        worth_(worth) {
    std::fill_n(addresses, slot_of_.size(), nullptr);
    for (int l = 0; l < std::ssize(layers); ++l) {
      class_of_.push_back(
          static_cast<int>(std::ranges::find(classes_, layers[l].bytes, &slot_class::bytes) - classes_.begin()));
      if (class_of_[l] == std::ssize(classes_)) classes_.push_back({layers[l].bytes});
      classes_[class_of_[l]].layers.push_back(l);
    }
    for (int s = 0; s < std::ssize(slots); ++s) vacant_like(s).insert(s);
  }

  bool has_room_for_all() const { return slots_.size() == slot_of_.size(); }
  int held() const { return held_; }
  bool holds(int expert) const { return slot_of_[expert] >= 0; }
  int slot_of(int expert) const { return slot_of_[expert]; }
  std::byte* find(int expert) const { return holds(expert) ? slots_[slot_of_[expert]] : nullptr; }

  /// The empty slots that a layer's experts fit.
  std::size_t vacancies(int layer) const { return classes_[class_of_[layer]].vacant.size(); }

  /// Gives an absent expert an empty slot, or else that of the least worthy below `ceiling`.
  arrival admit(int expert, float ceiling = endless) {
    const slot_class& own = classes_[class_of_[expert / experts_]];
    if (!own.vacant.empty()) return occupy(*own.vacant.begin(), expert);
    int victim = -1;
    for (const int layer : own.layers) {
      if (const candidate& each = least_of(layer); each.worth < ceiling) {
        victim = each.expert;
        ceiling = each.worth;
      }
    }
    return victim < 0 ? arrival{expert} : occupy(slot_of_[victim], expert);
  }

  /// Gives the slot of one expert to another of its size, or with -1 to none.
  void replace(int expert, int successor) { occupy(slot_of_[expert], successor); }

  /// Empties a slot, and gives it to no expert until it is reopened.
  void close(int slot) {
    occupy(slot, -1);
    vacant_like(slot).erase(slot);
  }

  void reopen(int slot) { vacant_like(slot).insert(slot); }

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
    for (const slot_class& each : classes_) {
      const std::vector<int> vacant(each.vacant.begin(), each.vacant.end());
      std::vector<int> absent;
      if (vacant.empty()) continue;
      for (int turn = 0; turn < std::ssize(slot_of_); ++turn) {
        const int expert = turn % std::ssize(layers_) * experts_ + turn / std::ssize(layers_);
        if (size_of(expert) != each.bytes || holds(expert) || !available(expert)) continue;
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
  static constexpr float endless = std::numeric_limits<float>::infinity();

  struct slot_class {
    std::int64_t bytes;
    std::vector<int> layers{};
    std::set<int> vacant{};
  };

  /// A layer's least worthy expert that is held and idle. A step changes one layer at a time, so the others' stand.
  struct candidate {
    int expert = -1;
    float worth = endless;
    std::int64_t version = -1;
  };

  std::int64_t size_of(int expert) const { return layers_[expert / experts_].bytes; }
  std::set<int>& vacant_like(int s) { return classes_[class_of_[s % layers_.size()]].vacant; }

  const candidate& least_of(int layer) {
    candidate& least = least_[layer];
    if (least.version == worth_.version(layer)) return least;
    least = {.version = worth_.version(layer)};
    for (const int expert : members_[layer]) {
      if (worth_.of(expert) < least.worth && !worth_.in_use(expert)) least = {expert, worth_.of(expert), least.version};
    }
    return least;
  }

  arrival occupy(int s, int expert) {
    const int evicted = std::exchange(occupants_[s], expert);
    held_ += (expert >= 0 ? 1 : 0) - (evicted >= 0 ? 1 : 0);
    if (evicted >= 0) {
      slot_of_[evicted] = -1;
      addresses_[evicted] = nullptr;
      auto& members = members_[evicted / experts_];
      *std::ranges::find(members, evicted) = members.back();
      members.pop_back();
      least_[evicted / experts_] = {};
    } else {
      vacant_like(s).erase(s);
    }
    if (expert >= 0) {
      slot_of_[expert] = s;
      addresses_[expert] = slots_[s];
      members_[expert / experts_].push_back(expert);
      least_[expert / experts_] = {};
    } else {
      vacant_like(s).insert(s);
    }
    return {expert, slots_[s], evicted};
  }

  std::span<const expert_layout> layers_;
  int experts_, held_ = 0;
  std::vector<std::byte*> slots_;
  std::vector<int> occupants_;
  std::vector<int> slot_of_;
  std::vector<slot_class> classes_;
  // For each layer:
  std::vector<int> class_of_;
  std::vector<std::vector<int>> members_;
  std::vector<candidate> least_;

  const std::byte** addresses_;
  const expert_worth& worth_;
};

}  // namespace moraine::detail
