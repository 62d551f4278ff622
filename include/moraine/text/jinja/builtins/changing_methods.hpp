// The methods that change a list or dict. transformers forbids them, but templates made for llama.cpp use them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "moraine/text/jinja/builtins/collection_methods.hpp"

namespace moraine::detail::jinja {

inline value insert_items(const call& c, std::int64_t index, const std::vector<value>& added) {
  std::vector<value>& items = c.context.edit(c.self).items;
  const std::int64_t position = clamped_index(index, std::ssize(items));
  c.work.spend_steps(2 * added.size() + items.size() - position);
  items.insert(items.begin() + position, added.begin(), added.end());
  return value::none();
}

inline value take_item(const call& c, std::int64_t index) {
  collection& contents = c.context.edit(c.self);
  const std::int64_t length = std::ssize(contents.items);
  const std::int64_t position = index < 0 ? index + length : index;
  if (position < 0 || position >= length) fail(c.name, " found no item at ", index);
  c.work.spend_steps(length - position);
  value taken = std::move(contents.items[position]);
  contents.items.erase(contents.items.begin() + position);
  if (c.self.is(kind::dict)) contents.keys.erase(contents.keys.begin() + position);
  return taken;
}

inline value remove_method(const call& c) {
  take_item(c, position_of(c, 0, length_of(c.self, c.work)));
  return value::none();
}

inline value clear_method(const call& c) {
  collection& contents = c.context.edit(c.self);
  contents.keys.clear();
  contents.items.clear();
  return value::none();
}

inline value reverse_method(const call& c) {
  c.work.spend_steps(c.self.contents().items.size());
  std::ranges::reverse(c.context.edit(c.self).items);
  return value::none();
}

inline value sort_method(const call& c) {
  std::vector<value>& items = c.context.edit(c.self).items;
  items = sorted_by(items, items, c.flag(0), c.work);
  return value::none();
}

inline constexpr builtin list_changes[] = {
    {"append", [](const call& c) { return insert_items(c, gib, {c.required(0)}); }, {"object"}},
    {"clear", clear_method},
    {"extend", [](const call& c) { return insert_items(c, gib, items_of(c.required(0), c.work)); }, {"iterable"}},
    {"insert",
     [](const call& c) { return insert_items(c, c.required(0).as_integer(), {c.required(1)}); },
     {"index", "object"}},
    {"pop", [](const call& c) { return take_item(c, c.integer(0, -1)); }, {"index"}},
    {"remove", remove_method, {"value"}},
    {"reverse", reverse_method},
    {"sort", sort_method, {"reverse"}},
};

inline value pop_entry(const call& c) {
  const value* found = find_hashed(c.self.contents(), c.required(0), c.work);
  if (!found && !c.bound[1]) fail("pop did not find its key");
  return found ? take_item(c, found - c.self.contents().items.data()) : c.required(1);
}

inline value popitem_method(const call& c) {
  if (!is_true(c.self)) fail("popitem found the dict empty");
  const value key = c.self.contents().keys.back();
  return value::tuple({key, take_item(c, -1)});
}

inline value setdefault_method(const call& c) {
  if (const value* found = find_hashed(c.self.contents(), c.required(0), c.work)) return *found;
  set_entry(c.context.edit(c.self), c.required(0), c.optional(1), c.work);
  return c.optional(1);
}

inline value update_method(const call& c) {
  set_entries(c.context.edit(c.self), c.given, c.work);
  return value::none();
}

inline constexpr builtin dict_changes[] = {
    {"clear", clear_method},          {"pop", pop_entry, {"key", "default"}},
    {"popitem", popitem_method},      {"setdefault", setdefault_method, {"key", "default"}},
    {"update", update_method, {"*"}},
};

}  // namespace moraine::detail::jinja
