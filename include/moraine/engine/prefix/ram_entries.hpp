// The prefixes that memory holds, and what each is worth.
#pragma once

#include "moraine/engine/prefix/prefix_tree.hpp"
#include "moraine/engine/prefix/save_points.hpp"

namespace moraine::detail {

/// What keeping something is worth: the tokens that it would spare, fading with the tokens read since its last use.
/// Small requests therefore neither outbid a large conversation nor age it.
inline double prefix_worth(double spared, std::int64_t age) { return spared / static_cast<double>(age + 2048); }

using state_blocks = std::vector<std::byte*>;

/// A place in the tree, with the recurrent state there.
struct ram_entry {
  prefix_node* node;
  int length;
  state_blocks state;
  save_reason reason;
  bool superseded = false;              ///< A later turn has been saved beyond it.
  const ram_entry* previous = nullptr;  ///< What would serve in its place.
  std::int64_t used = 0;

  int gap() const { return length - (previous ? previous->length : 0); }
};

class ram_entries {
 public:
  explicit ram_entries(const prefix_tree& tree) : tree_(tree) {}

  const std::list<ram_entry>& all() const { return entries_; }

  void pass_time(int tokens) { clock_ += tokens; }

  double worth(const ram_entry& of) const {
    const int spared = of.reason == save_reason::spare ? of.gap() : of.length;
    return prefix_worth(of.superseded ? of.gap() / 4.0 : spared, clock_ - of.used);
  }

  /// Those that `text` begins with.
  std::vector<ram_entry*> on_way(const prompt_view& text) {
    const auto along = tree_.follow(text);
    std::vector<ram_entry*> found;
    for (ram_entry& each : entries_) {
      if (prefix_tree::leads_to(*each.node, each.length, along, text)) found.push_back(&each);
    }
    return found;
  }

  /// The longest of those, or null.
  const ram_entry* last_on(const prompt_view& text) const {
    const auto along = tree_.follow(text);
    const ram_entry* best = nullptr;
    for (const ram_entry& each : entries_) {
      if ((!best || each.length > best->length) && prefix_tree::leads_to(*each.node, each.length, along, text))
        best = &each;
    }
    return best;
  }

  /// Marks the entries and nodes on the way as just used.
  void touch(const prompt_view& text) {
    for (prefix_node* node : tree_.follow(text).path) node->used = clock_;
    for (ram_entry* each : on_way(text)) each->used = clock_;
  }

  /// Null if there is no other than `spared`.
  ram_entry* least_worthy(const ram_entry* spared) {
    ram_entry* least = nullptr;
    for (ram_entry& each : entries_) {
      if (&each != spared && (!least || worth(each) < worth(*least))) least = &each;
    }
    return least;
  }

  /// The worthiest last.
  void sort() {
    entries_.sort([&](const ram_entry& a, const ram_entry& b) { return worth(a) < worth(b); });
  }

  void add(ram_entry added) { entries_.push_back(std::move(added)); }

  void erase(const ram_entry& doomed) {
    for (ram_entry& each : entries_) {
      if (each.previous == &doomed) each.previous = doomed.previous;
    }
    entries_.remove_if([&](const ram_entry& each) { return &each == &doomed; });
  }

 private:
  const prefix_tree& tree_;
  std::list<ram_entry> entries_;
  std::int64_t clock_ = 0;  ///< In tokens read.
};

}  // namespace moraine::detail
