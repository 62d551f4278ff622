// A set of strings, as a deterministic automaton in which every state can still reach the end of one.
#pragma once

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "moraine/grammar/text/network.hpp"

namespace moraine::detail::grammar {

class language;
using language_ptr = std::shared_ptr<const language>;  ///< Null has no string.

class language {
 public:
  struct state {
    edges next{};
    bool accepts = false;
    bool keeps_plain_text = false;
    bool keeps_all_text = false;
    std::int64_t distance = unlimited;  ///< Characters to the nearest end.
    std::int64_t endings = unlimited;   ///< How many strings go on from here.

    bool operator==(const state&) const = default;
  };

  /// State 0 is the start.
  const state& operator[](int index) const { return states_[index]; }
  std::span<const state> states() const { return states_; }

  std::size_t hash() const { return hash_; }
  std::size_t bytes() const { return bytes_; }
  bool operator==(const language& other) const { return states_ == other.states_; }

  /// Negative if no string goes on so.
  int after(int from, char32_t character) const {
    const auto found = edges_on(states_[from].next, {character, character});
    return found.empty() ? -1 : found[0].to;
  }

  bool has(std::string_view text) const {
    int at = 0;
    while (at >= 0 && !text.empty()) at = after(at, take_character(text));
    return at >= 0 && states_[at].accepts;
  }

  static const language_ptr& everything() {
    static const language_ptr all =
        finish({{.next = {{all_characters[0], 0}, {all_characters[1], 0}}, .accepts = true}});
    return all;
  }

  static language_ptr of(const expression& whole, budget& cost) {
    network graph({&whole, 1}, cost);
    std::vector<state> states;
    while (std::ssize(states) < graph.size()) {  // Asking for edges adds states.
      const auto next = static_cast<int>(states.size());
      states.push_back({graph.edges_of(next), graph.accepts(next)});
    }
    return finish(std::move(states));
  }

  static language_ptr of(std::vector<std::string_view> words, budget& cost) {
    std::ranges::sort(words);
    std::vector<state> states(1);
    for (std::string_view word : words) {
      int at = 0;
      while (!word.empty()) {
        const char32_t character = take_character(word);
        edges& next = states[at].next;
        const auto place = std::ranges::lower_bound(next, character, {}, [](const edge& e) { return e.on.first; });
        if (place != next.end() && place->on.first == character) {
          at = place->to;
        } else {
          cost.spend(state_bytes);
          next.insert(place, {{character, character}, at = static_cast<int>(states.size())});
          states.emplace_back();
        }
      }
      states[at].accepts = true;
    }
    return finish(std::move(states));
  }

  static language_ptr both(const language_ptr& left, const language_ptr& right, budget& cost) {
    if (!left || !right) return nullptr;
    if (left == everything() || left == right) return right;
    return right == everything() ? left : combine(*left, *right, false, cost);
  }

  static language_ptr without(const language_ptr& left, const language_ptr& right, budget& cost) {
    if (!left || left == right || right == everything()) return nullptr;
    return right ? combine(*left, *right, true, cost) : left;
  }

 private:
  static constexpr std::size_t state_bytes = 128;

  static language_ptr combine(const language& left, const language& right, bool subtract, budget& cost) {
    std::vector<std::pair<int, int>> pairs{{0, 0}};  // The second is negative once `right` has no such string.
    std::map<std::pair<int, int>, int> numbers{{{0, 0}, 0}};
    std::vector<state> states;
    while (states.size() < pairs.size()) {
      const auto [ours, theirs] = pairs[states.size()];
      state made{.accepts = left[ours].accepts && (theirs >= 0 && right[theirs].accepts) != subtract};
      const auto link = [&](character_range on, std::pair<int, int> to) {
        if (on.empty() || (to.second < 0 && !subtract)) return;
        const auto [found, added] = numbers.try_emplace(to, static_cast<int>(pairs.size()));
        if (added) pairs.push_back(to);
        add_edge(made.next, on, found->second);
      };
      for (const edge& own : left[ours].next) {
        character_range rest = own.on;
        for (const edge& other : theirs < 0 ? std::span<const edge>() : edges_on(right[theirs].next, own.on)) {
          if (other.on.first > rest.first) link({rest.first, other.on.first - 1}, {own.to, -1});
          link(rest.within(other.on), {own.to, other.to});
          rest.first = other.on.last + 1;
        }
        link(rest, {own.to, -1});
      }
      cost.spend(state_bytes + sizeof(edge) * (made.next.size() + left[ours].next.size()));
      states.push_back(std::move(made));
    }
    return finish(std::move(states));
  }

  static std::vector<std::vector<int>> sources_of(std::span<const state> states) {
    std::vector<std::vector<int>> sources(states.size());
    for (int i = 0; i < std::ssize(states); ++i) {
      for (const edge& each : states[i].next) sources[each.to].push_back(i);
    }
    return sources;
  }

  /// A state after which any text will do, as when a pattern has been found, need not be left again.
  static void settle(std::vector<state>& states) {
    const auto sources = sources_of(states);
    std::vector<bool> demanding(states.size());
    std::vector<int> found;
    for (int i = 0; i < std::ssize(states); ++i) {
      char32_t characters = 0;
      for (const edge& each : states[i].next) characters += each.on.last - each.on.first + 1;
      demanding[i] = !states[i].accepts || characters != last_character + 1 - 0x800;
      if (demanding[i]) found.push_back(i);
    }
    for (std::size_t i = 0; i < found.size(); ++i) {
      for (const int source : sources[found[i]]) {
        if (!demanding[source]) found.push_back(source);
        demanding[source] = true;
      }
    }
    for (int i = 0; i < std::ssize(states); ++i) {
      states[i].keeps_all_text = !demanding[i];
      if (!demanding[i]) states[i].next = {{all_characters[0], i}, {all_characters[1], i}};
    }
  }

  /// Cuts the edges that lead to no end, and measures the rest.
  static language_ptr finish(std::vector<state> states) {
    settle(states);
    const auto sources = sources_of(states);
    std::vector<int> order;
    for (int i = 0; i < std::ssize(states); ++i) {
      if (states[i].accepts) order.push_back(i);
      states[i].distance = states[i].accepts ? 0 : unlimited;
    }
    for (std::size_t i = 0; i < order.size(); ++i) {
      for (const int source : sources[order[i]]) {
        if (states[source].distance != unlimited) continue;
        states[source].distance = states[order[i]].distance + 1;
        order.push_back(source);
      }
    }
    if (states[0].distance == unlimited) return nullptr;
    for (const int i : order) {
      std::erase_if(states[i].next, [&](const edge& each) { return states[each.to].distance == unlimited; });
      states[i].keeps_plain_text = keeps_plain_text(states[i].next, i);
    }
    std::erase_if(order, [&](int i) { return !states[i].next.empty(); });
    count_endings(states, sources, std::move(order));
    auto made = std::make_shared<language>();
    for (const state& each : states) {
      made->bytes_ += sizeof each + sizeof(edge) * each.next.capacity();
      for (const edge& way : each.next) boost::hash_combine(made->hash_, std::tuple(way.on.first, way.on.last, way.to));
    }
    made->states_ = std::move(states);
    return made;
  }

  /// From the states without edges back. One that can reach a cycle never gets its turn, and stays unlimited.
  static void count_endings(std::vector<state>& states, std::span<const std::vector<int>> sources,
                            std::vector<int> ready) {
    std::vector<std::size_t> counted(states.size());
    for (std::size_t i = 0; i < ready.size(); ++i) {
      state& here = states[ready[i]];
      here.endings = here.accepts ? 1 : 0;
      for (const edge& each : here.next) {
        const std::int64_t characters = each.on.last - each.on.first + 1;
        here.endings = std::min(unlimited, here.endings + characters * states[each.to].endings);
      }
      for (const int source : sources[ready[i]]) {
        if (++counted[source] == states[source].next.size()) ready.push_back(source);
      }
    }
  }

  std::vector<state> states_;
  std::size_t hash_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace moraine::detail::grammar
