// The next key of an object, or the next string of a set. It is never one that came before.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/grammar/match/container.hpp"

namespace moraine::detail::grammar {

class key_cursor {
 public:
  explicit key_cursor(container_ptr object) : object_(std::move(object)) {
    for (const container::candidate& each : object_->alive) {
      if (!each.object || !object_->has_spare_place(each)) continue;
      for (const object_shape::family& some : each.object->others) {
        if (some.value->height > object_->room) continue;
        others_.push_back({each.object, some.names.get(), object_->detour_of_others(each)});
      }
    }
    may_be_declared_ =
        std::ranges::any_of(all_characters, [&](character_range some) { return goes_on_declared(some); });
  }

  /// Before the first byte: whether there can be another key at all.
  bool possible() const {
    return may_be_declared_ || goes_on_other(all_characters[0]) || goes_on_other(all_characters[1]) || ended();
  }

  /// How long a detour it would be to leave the declared names, and how long a one it is on.
  int detour_ahead() const { return others_.empty() ? 0 : std::ranges::min(others_, {}, &option::detour).detour; }
  int detour() const { return may_be_declared_ ? 0 : detour_ahead(); }

  bool between_characters() const { return reader_.between_characters(); }

  bool push(unsigned char byte, bool escapes) {
    const character_reader::candidates next = reader_.push(byte, escapes);
    may_be_declared_ = std::ranges::any_of(next, [&](character_range some) { return goes_on_declared(some); });
    if (!may_be_declared_ && std::ranges::none_of(next, [&](character_range some) { return goes_on_other(some); })) {
      return false;
    }
    if (!between_characters()) return true;
    append_character(text_, next[0].first);
    for (option& each : others_) each.state = each.names->after(each.state, next[0].first);
    std::erase_if(others_, [](const option& each) { return each.state < 0; });
    return true;
  }

  /// The object, if the key ends here.
  container_ptr ended() const { return object_->with_key(text_); }

  const std::string& text() const { return text_; }

  outlook ahead() const {
    const auto is_free = [](const option& each) { return (*each.names)[each.state].keeps_plain_text; };
    if (reader_.in_escape() || std::ranges::none_of(others_, is_free)) return {};
    return {unlimited, token_traits::marker, !between_characters()};
  }

  bool operator==(const key_cursor&) const = default;

 private:
  struct option {
    const object_shape* shape;
    const language* names;
    int detour;
    int state = 0;
    bool operator==(const option&) const = default;
  };

  /// Those of a sorted list that have one of the characters after the text so far.
  template <class Entry, class Name>
  std::span<const Entry> going_on(const std::vector<Entry>& sorted, Name name_of, character_range next) const {
    const auto before = [&](char32_t limit) {
      return std::ranges::partition_point(sorted, [&](const Entry& each) {
        std::string_view name = std::invoke(name_of, each);
        if (!name.starts_with(text_)) return name < text_;
        name.remove_prefix(text_.size());
        return name.empty() || take_character(name) < limit;
      });
    };
    return {before(next.first), before(next.last + 1)};
  }

  bool goes_on_other(character_range next) const {
    return !next.empty() &&
           std::ranges::any_of(others_, [&](const option& each) { return has_unused_name(each, next); });
  }

  bool goes_on_declared(character_range next) const {
    return !next.empty() && std::ranges::any_of(object_->alive, [&](const container::candidate& each) {
      return each.object && std::ranges::any_of(going_on(each.object->declared, &object_shape::property::name, next),
                                                [&](const auto& own) { return object_->takes(each, own); });
    });
  }

  bool has_unused_name(const option& some, character_range next) const {
    std::int64_t names = 0;
    for (const edge& way : edges_on((*some.names)[some.state].next, next)) {
      const character_range shared = way.on.within(next);
      names += (shared.last - shared.first + 1) * (*some.names)[way.to].endings;
    }
    if (names == 0 || names >= unlimited) return names != 0;
    for (const auto& own : going_on(some.shape->declared, &object_shape::property::name, next)) {
      names -= some.names->has(own.name) ? 1 : 0;
    }
    for (const std::string& used : going_on(object_->keys(), std::identity(), next)) {
      names -= some.names->has(used) && !some.shape->find(used) ? 1 : 0;
    }
    return names > 0;
  }

  container_ptr object_;
  std::vector<option> others_;
  std::string text_;
  character_reader reader_;
  bool may_be_declared_ = false;
};

}  // namespace moraine::detail::grammar
