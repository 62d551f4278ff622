// An array or object that is being written, with all the shapes that it may yet turn out to have.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/grammar/match/text_cursors.hpp"

namespace moraine::detail::grammar {

struct container;
using container_ptr = std::shared_ptr<const container>;  ///< Null where no value goes on so.

/// Immutable, so that cursors share it. Alternatives lie side by side on each level, and never multiply with depth.
struct container {
  using names = std::vector<std::string>;  ///< Sorted.

  struct candidate {
    const node* owner = nullptr;
    const array_shape* array = nullptr;
    const object_shape* object = nullptr;
    long required_met = 0;
    const node* member = nullptr;  ///< For the value that is being written.
  };

  container_ptr parent{};
  int room = 0;  ///< The greatest height that a member may have.
  std::vector<candidate> alive{};
  long count = 0;
  std::string key{};
  std::shared_ptr<const names> earlier_keys{};
  mutable std::shared_ptr<const names> all_keys{};  ///< Made on first use, since most keys are only tried.

  /// Holds a value that stands alone.
  static container_ptr around(const node& value, int room) {
    return std::make_shared<container>(container{.room = room, .alive = {{.member = &value}}});
  }

  /// Begins an array or an object as the current member of `outer`.
  static container_ptr open(const container_ptr& outer, bool object) {
    container inner{outer, outer->room - 1};
    for (const node* owner : outer->members()) {
      for (const auto& shape : owner->values->arrays) {
        if (!object && shape->height <= outer->room) inner.alive.push_back({owner, shape.get()});
      }
      for (const auto& shape : owner->values->objects) {
        if (object && shape->height <= outer->room) inner.alive.push_back({owner, nullptr, shape.get()});
      }
    }
    return inner.alive.empty() ? nullptr : std::make_shared<container>(std::move(inner));
  }

  /// After a member that matches those nodes.
  static container_ptr after_member(const container_ptr& outer, node_list matched) {
    if (matched.empty()) return nullptr;
    std::ranges::sort(matched);
    const auto fails = [&](const candidate& each) { return !std::ranges::binary_search(matched, each.member); };
    if (std::ranges::none_of(outer->alive, fails)) return outer;
    auto narrowed = std::make_shared<container>(*outer);
    std::erase_if(narrowed->alive, fails);
    return narrowed;
  }

  bool is_object() const { return alive[0].object != nullptr; }

  node_list members() const {
    node_list all;
    for (const candidate& each : alive) all.push_back(each.member);
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }

  /// The parent, after this has ended.
  container_ptr closed() const {
    node_list matched;
    for (const candidate& each : alive) {
      const bool ends = each.array ? count >= each.array->fewest
                                   : count >= each.object->fewest && each.required_met == each.object->required;
      if (ends) matched.push_back(each.owner);
    }
    return after_member(parent, std::move(matched));
  }

  container_ptr with_item() const {
    container next{parent, room, {}, count + 1};
    for (candidate each : alive) {
      each.member = each.array->item(count);
      if (count < each.array->most && each.member->height <= room) next.alive.push_back(each);
    }
    return next.alive.empty() ? nullptr : std::make_shared<container>(std::move(next));
  }

  container_ptr with_key(const std::string& name) const {
    if (has_key(name)) return nullptr;
    container next{parent, room, {}, count + 1, name, all_keys};
    for (candidate each : alive) {
      const object_shape::property* own = each.object->find(name);
      each.member = each.object->value_of(name);
      if (own ? !takes(each, *own) : !takes_others(each) || !each.member || each.member->height > room) continue;
      each.required_met += own && own->required ? 1 : 0;
      next.alive.push_back(each);
    }
    return next.alive.empty() ? nullptr : std::make_shared<container>(std::move(next));
  }

  const names& keys() const {
    if (!all_keys) {
      names all = count > 0 ? *earlier_keys : names();
      if (count > 0) all.insert(std::ranges::lower_bound(all, key), key);
      all_keys = std::make_shared<names>(std::move(all));
    }
    return *all_keys;
  }

  bool has_key(std::string_view name) const { return std::ranges::binary_search(keys(), name); }

  bool takes(const candidate& some, const object_shape::property& own) const {
    return own.value->height <= room && (own.required || has_spare_place(some)) && !has_key(own.name);
  }

  /// A model that has not been shown the schema would never guess the names that it lacks. So names that the schema
  /// merely fails to forbid come after those that it requires.
  bool takes_others(const candidate& some) const {
    return has_spare_place(some) && (some.object->invites_others || some.required_met == some.object->required);
  }

 private:
  bool has_spare_place(const candidate& some) const {
    return some.object->most - count > some.object->required - some.required_met;
  }
};

/// The next key of an object. It is never one that the object has already.
class key_cursor {
 public:
  explicit key_cursor(container_ptr object) : object_(std::move(object)) {
    for (const container::candidate& each : object_->alive) {
      if (!object_->takes_others(each)) continue;
      for (const object_shape::family& some : each.object->others) {
        if (some.value->height <= object_->room) others_.push_back({each.object, some.names.get()});
      }
    }
  }

  /// Before the first byte: whether there can be another key at all.
  bool possible() const { return goes_on(all_characters[0]) || goes_on(all_characters[1]) || ended(); }

  bool between_characters() const { return reader_.between_characters(); }

  bool push(unsigned char byte, bool escapes) {
    const character_reader::candidates next = reader_.push(byte, escapes);
    if (std::ranges::none_of(next, [&](character_range some) { return goes_on(some); })) return false;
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

  bool goes_on(character_range next) const {
    if (next.empty()) return false;
    return std::ranges::any_of(others_, [&](const option& each) { return has_unused_name(each, next); }) ||
           std::ranges::any_of(object_->alive, [&](const container::candidate& each) {
             return std::ranges::any_of(going_on(each.object->declared, &object_shape::property::name, next),
                                        [&](const auto& own) { return object_->takes(each, own); });
           });
  }

  bool has_unused_name(const option& some, character_range next) const {
    long names = 0;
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
};

}  // namespace moraine::detail::grammar
