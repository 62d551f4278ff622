// Expressions as a graph, which is made deterministic as far as it is visited.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "moraine/grammar/text/expression.hpp"

namespace moraine::detail::grammar {

struct edge {
  character_range on;
  int to;

  bool operator==(const edge&) const = default;
};

/// A state's edges are sorted, and share no character.
using edges = std::vector<edge>;

inline void add_edge(edges& all, character_range on, int to) {
  if (!all.empty() && all.back().to == to && all.back().on.last + 1 == on.first) {
    all.back().on.last = on.last;
  } else {
    all.push_back({on, to});
  }
}

/// Those that have a character of the range.
inline std::span<const edge> edges_on(const edges& all, character_range range) {
  if (range.empty()) return {};
  const auto first =
      std::partition_point(all.begin(), all.end(), [&](const edge& e) { return e.on.last < range.first; });
  auto last = first;
  while (last != all.end() && last->on.first <= range.last) ++last;
  return {first, last};
}

/// Whether every plain character leads to `state`.
inline bool keeps_plain_text(const edges& all, int state) {
  return std::ranges::all_of(plain_characters, [&](character_range range) {
    const auto found = edges_on(all, range);
    return found.size() == 1 && found[0].to == state && found[0].on.within(range) == range;
  });
}

/// The first rule is the whole text. A state is the set of places that some text leads to, each with the stack of
/// rules that it lies in. State 0 is the start.
class network {
 public:
  network(std::span<const expression> rules, budget& cost) : cost_(&cost) {
    add({step::leave});
    for (const expression& rule : rules) starts_.push_back(build(rule, 0));
    // Entering each rule finds one that begins with itself now, and not within an answer.
    for (std::size_t rule = 1; rule < rules.size(); ++rule) close({{starts_[rule], 0}}, false, false);
    state_of(close({{starts_[0], 0}}, true, false), true);
  }

  int size() const { return static_cast<int>(states_.size()); }
  bool accepts(int state) const { return states_[state].accepts; }

  const edges& edges_of(int state) {
    if (!states_[state].expanded) expand(states_[state]);
    return states_[state].next;
  }

  /// Forgets all states but one, which becomes state 0, and charges the work from here on to `cost`.
  void restart(int state, budget& cost) {
    cost_ = &cost;
    cost.spend(frames_.size() * 64);
    const places kept = *states_[state].members;
    const bool accepted = accepts(state);
    states_.clear();
    known_.clear();
    states_[state_of(kept, false)].accepts = accepted;
  }

 private:
  enum class step { leave, fork, read, enter, at_start, at_end };

  struct node {
    step action;
    int next = 0;
    int other = 0;  // The fork's second way, the rule to enter, or the set to read.
  };

  using place = std::pair<int, int>;  // A node, and a stack: 0, or one more than an index of `frames_`.
  using places = std::vector<place>;

  struct set_state {
    const places* members;
    bool accepts;
    bool expanded = false;
    edges next{};
  };

  int add(node fresh) {
    cost_->spend(2 * sizeof(node));
    nodes_.push_back(fresh);
    return static_cast<int>(nodes_.size()) - 1;
  }

  /// Returns the node from which `part` leads to `next`.
  int build(const expression& part, int next) {
    cost_->spend(8);
    switch (part.type) {
      case expression::kind::sequence:
        for (auto each = part.parts.rbegin(); each != part.parts.rend(); ++each) next = build(*each, next);
        return next;
      case expression::kind::choice: {
        int first = build(part.parts[0], next);
        for (const expression& each : std::span(part.parts).subspan(1))
          first = add({step::fork, build(each, next), first});
        return first;
      }
      case expression::kind::characters: return add({step::read, next, add_set(part)});
      case expression::kind::repetition: return build_repetition(part, next);
      case expression::kind::rule: return add({step::enter, next, static_cast<int>(part.least)});
      case expression::kind::at_start: return add({step::at_start, next});
      case expression::kind::at_end: return add({step::at_end, next});
    }
    return next;
  }

  int add_set(const expression& part) {
    const auto [found, added] = set_numbers_.try_emplace(&part, static_cast<int>(sets_.size()));
    if (added) {
      character_set others = inverted(part.characters);
      others.push_back({0xD800, 0xDFFF});
      sets_.push_back(inverted(std::move(others)));
    }
    return found->second;
  }

  int build_repetition(const expression& whole, int next) {
    int first = next;
    if (whole.most == unlimited) {
      first = add({step::fork, 0, next});
      const int again = build(whole.parts[0], first);
      nodes_[first].next = again;
    } else {
      for (std::int64_t i = whole.least; i < whole.most; ++i)
        first = add({step::fork, build(whole.parts[0], first), next});
    }
    for (std::int64_t i = 0; i < whole.least; ++i) first = build(whole.parts[0], first);
    return first;
  }

  /// A rule at the end of another returns where that one would, so lists written by recursion keep a short stack.
  int pushed(place back) {
    if (back.first == 0) return back.second;
    const auto [found, added] = frame_numbers_.try_emplace(back, static_cast<int>(frames_.size()) + 1);
    if (added) frames_.push_back(back);
    return found->second;
  }

  /// Follows all that reads no character. The place {0, 0} is the end of the text.
  places close(const places& from, bool at_start, bool at_end) {
    std::set<place> seen;
    places found;
    std::vector<std::pair<place, std::size_t>> waiting;  // With the rules that were entered on the way and not left.
    for (const place& each : from) waiting.emplace_back(each, 0);
    while (!waiting.empty()) {
      const auto [here, entered] = waiting.back();
      waiting.pop_back();
      if (!seen.insert(here).second) continue;
      cost_->spend(48);
      if (entered > starts_.size()) throw unenforceable("a rule begins with itself (left recursion)");
      const auto [at, stack] = here;
      const node& now = nodes_[at];
      const auto go = [&](place to, std::size_t depth) { waiting.emplace_back(to, depth); };
      if (now.action == step::leave && stack != 0) {
        go(frames_[stack - 1], entered - (entered > 0 ? 1 : 0));
      } else if (now.action == step::enter) {
        go({starts_[now.other], pushed({now.next, stack})}, entered + (now.next != 0 ? 1 : 0));
      } else if (now.action == step::fork) {
        go({now.next, stack}, entered);
        go({now.other, stack}, entered);
      } else if ((now.action == step::at_start && at_start) || (now.action == step::at_end && at_end)) {
        go({now.next, stack}, entered);
      } else if (now.action != step::at_start) {
        found.push_back(here);
      }
    }
    std::ranges::sort(found);
    return found;
  }

  int state_of(const places& members, bool at_start) {
    const auto [found, added] = known_.try_emplace(members, size());
    if (!added) return found->second;
    cost_->spend(160);
    places ending;
    std::ranges::copy_if(members, std::back_inserter(ending),
                         [&](place each) { return nodes_[each.first].action != step::read; });
    states_.push_back({&found->first, std::ranges::binary_search(close(ending, at_start, true), place{0, 0})});
    return found->second;
  }

  void expand(set_state& state) {
    struct change {
      char32_t at;
      bool begins;
      place to;
      auto operator<=>(const change&) const = default;
    };
    std::vector<change> changes;
    for (const auto& [at, stack] : *state.members) {
      if (nodes_[at].action != step::read) continue;
      cost_->spend(16 * sets_[nodes_[at].other].size());
      for (const character_range& range : sets_[nodes_[at].other]) {
        changes.push_back({range.first, true, {nodes_[at].next, stack}});
        changes.push_back({range.last + 1, false, {nodes_[at].next, stack}});
      }
    }
    std::ranges::sort(changes);

    edges next;
    std::multiset<place> active;
    std::map<places, int> targets;
    for (auto now = changes.begin(); now != changes.end(); ++now) {
      if (now->begins) {
        active.insert(now->to);
      } else {
        active.erase(active.find(now->to));
      }
      if (active.empty() || now[1].at == now->at) continue;
      cost_->spend(8 * active.size());
      const auto [target, added] = targets.try_emplace(places(active.begin(), active.end()));
      if (added) target->second = state_of(close(target->first, false, false), false);
      add_edge(next, {now->at, now[1].at - 1}, target->second);
    }
    state.next = std::move(next);
    state.expanded = true;
  }

  budget* cost_;
  std::vector<node> nodes_;  // Node 0 ends any rule.
  std::vector<int> starts_;
  std::vector<character_set> sets_;
  std::map<const expression*, int> set_numbers_;
  places frames_;  // Where to go on after a rule.
  std::map<place, int> frame_numbers_;
  std::deque<set_state> states_;
  std::map<places, int> known_;
};

}  // namespace moraine::detail::grammar
