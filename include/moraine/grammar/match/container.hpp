// An array or object that is being written, with all the shapes that it may yet turn out to have.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/grammar/match/text_cursors.hpp"

namespace moraine::detail::grammar {

/// A detour is valid, but nobody has asked for it. Its length says how much a model must want it. This one is avoided
/// even by a model that is not guessing.
inline constexpr int long_detour = 1000;

struct container;
using container_ptr = std::shared_ptr<const container>;  ///< Null where no value goes on so.

/// Immutable, so that cursors share it. Alternatives lie side by side on each level, and never multiply with depth.
struct container {
  static constexpr std::size_t max_options = 20'000;

  using names = std::vector<std::string>;  ///< Sorted.

  struct candidate {
    const node* owner = nullptr;
    const array_shape* array = nullptr;
    const object_shape* object = nullptr;  ///< An array of unique strings has both.
    std::int64_t required_met = 0;
    const node* member = nullptr;  ///< For the value that is being written.

    bool is_set() const { return array && object; }
  };

  container_ptr parent{};
  int room = 0;  ///< The greatest height that a member may have.
  std::vector<candidate> alive{};
  std::int64_t count = 0;
  std::optional<std::string> key{};  ///< The last.
  std::shared_ptr<const names> earlier_keys{};
  mutable std::shared_ptr<const names> all_keys{};  ///< Made on first use, since most keys are only tried.
  int key_detour = 0;                               ///< Of the last key.

  /// Holds a value that stands alone.
  static container_ptr around(const node& value, int room) {
    return std::make_shared<container>(container{.room = room, .alive = {{.member = &value}}});
  }

  /// Begins an array or an object as the current member of `outer`.
  static container_ptr open(const container_ptr& outer, bool object) {
    container inner{outer, outer->room - 1};
    for (const node* owner : outer->members()) {
      for (const auto& shape : owner->values->arrays) {
        if (!object && shape->height <= outer->room) inner.alive.push_back({owner, shape.get(), shape->names.get()});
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

  bool is_object() const { return !alive[0].array; }
  bool may_be_set() const { return std::ranges::any_of(alive, &candidate::is_set); }

  /// For the value that is being written, but for those of sets. Throws `unenforceable` if a cursor for it would be too
  /// large.
  node_list members() const {
    node_list all;
    for (const candidate& each : alive) {
      if (!each.is_set()) all.push_back(each.member);
    }
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    std::size_t options = 0;
    for (const node* each : all) {
      const value_set& values = *each->values;
      options += std::max({values.numbers.size(), values.strings.size(), values.arrays.size(), values.objects.size()});
    }
    if (options > max_options) throw unenforceable(message("a value has over ", max_options, " alternatives"));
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
    container next{parent, room, {}, count + 1, {}, may_be_set() ? shared_keys() : nullptr};
    for (candidate each : alive) {
      each.member = each.array->item(count);
      if (count < each.array->most && each.member->height <= room) next.alive.push_back(each);
    }
    return next.alive.empty() ? nullptr : std::make_shared<container>(std::move(next));
  }

  container_ptr with_key(const std::string& name) const {
    if (has_key(name)) return nullptr;
    container next{parent, room, {}, count + 1, name, shared_keys()};
    next.key_detour = long_detour;
    for (candidate each : alive) {
      const object_shape::property* own = each.object->find(name);
      each.member = each.object->value_of(name);
      if (own ? !takes(each, *own) : !has_spare_place(each) || !each.member || each.member->height > room) continue;
      each.required_met += own && own->required ? 1 : 0;
      next.key_detour = std::min(next.key_detour, own ? 0 : detour_of_others(each));
      next.alive.push_back(each);
    }
    return next.alive.empty() ? nullptr : std::make_shared<container>(std::move(next));
  }

  /// After a string that matches those nodes, and that is `text` if some set has taken all of it.
  container_ptr after_string(const node_list& matched, const std::string* text) const {
    container next{parent, room, {}, count, text ? std::optional(*text) : std::nullopt, shared_keys()};
    for (const candidate& each : alive) {
      const bool fits = each.is_set() ? text && each.object->value_of(*text) && !has_key(*text)
                                      : std::ranges::binary_search(matched, each.member);
      if (fits) next.alive.push_back(each);
    }
    return next.alive.empty() ? nullptr : std::make_shared<container>(std::move(next));
  }

  /// Whether `test` holds for every name that an object declares.
  bool all_names(bool (*test)(std::string_view)) const {
    return std::ranges::all_of(alive, [&](const candidate& each) {
      return std::ranges::all_of(each.object->declared, test, &object_shape::property::name);
    });
  }

  const names& keys() const { return *shared_keys(); }

  bool has_key(std::string_view name) const { return std::ranges::binary_search(keys(), name); }

  bool takes(const candidate& some, const object_shape::property& own) const {
    return own.value->height <= room && (own.required || has_spare_place(some)) && !has_key(own.name);
  }

  bool has_spare_place(const candidate& some) const {
    return some.object->most - count > some.object->required - some.required_met;
  }

  /// For names that the schema merely fails to forbid. A model that has not been shown the schema would never guess
  /// those that it requires, so they should come first.
  int detour_of_others(const candidate& some) const {
    if (some.object->invites_others) return 0;
    if (some.required_met < some.object->required) return long_detour;
    return some.object->lists_names && count >= some.object->fewest ? 1 : 0;
  }

 private:
  const std::shared_ptr<const names>& shared_keys() const {
    if (!key && earlier_keys) return earlier_keys;
    if (!all_keys) {
      names all = earlier_keys ? *earlier_keys : names();
      if (key) all.insert(std::ranges::lower_bound(all, *key), *key);
      all_keys = std::make_shared<names>(std::move(all));
    }
    return all_keys;
  }
};

}  // namespace moraine::detail::grammar
