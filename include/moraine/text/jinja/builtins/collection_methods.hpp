// The methods of lists, tuples, dicts and loops.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/call.hpp"
#include "moraine/text/jinja/comparing.hpp"

namespace moraine::detail::jinja {

/// An index as in a slice: from the end if it is negative, and never outside.
inline std::int64_t clamped_index(std::int64_t index, std::int64_t length) {
  return std::clamp<std::int64_t>(index < 0 ? index + length : index, 0, length);
}

inline std::int64_t position_of(const call& c, std::int64_t start, std::int64_t stop) {
  const std::vector<value>& items = c.self.contents().items;
  for (auto i = clamped_index(start, std::ssize(items)); i < clamped_index(stop, std::ssize(items)); ++i) {
    if (equal(items[i], c.required(0), c.work)) return i;
  }
  fail(c.name, " did not find its item");
}

inline value index_method(const call& c) {
  return value::integer(position_of(c, c.integer(1, 0), c.integer(2, std::numeric_limits<std::int64_t>::max())));
}

inline value count_items(const call& c) {
  const value& wanted = c.required(0);
  return value::integer(
      std::ranges::count_if(c.self.contents().items, [&](const value& item) { return equal(item, wanted, c.work); }));
}

inline value copy_method(const call& c) {
  const collection& contents = c.self.contents();
  c.work.spend_steps(4 + contents.keys.size() + contents.items.size());
  return value::collect(c.self.type(), contents.keys, contents.items).derived_from(c.self);
}

inline constexpr builtin sequence_methods[] = {
    {"count", count_items, {"value"}},
    {"index", index_method, {"value", "start", "stop"}},
};

inline constexpr builtin list_methods[] = {sequence_methods[0], sequence_methods[1], {"copy", copy_method}};

inline value view_of(std::string_view label, std::vector<value> items, budget& work) {
  work.spend_steps(4 + items.size());
  value view = value::sequence(kind::view, std::move(items));
  view.contents().label = label;
  return view;
}

inline value get_method(const call& c) {
  const value* found = find_hashed(c.self.contents(), c.required(0), c.work);
  return found ? *found : c.optional(1);
}

inline value dict_of(collection entries) {
  return value::collect(kind::dict, std::move(entries.keys), std::move(entries.items));
}

inline value fromkeys_method(const call& c) {
  collection entries;
  for_each_item(c.required(0), c.work, [&](const value& key) { set_entry(entries, key, c.optional(1), c.work); });
  return dict_of(std::move(entries));
}

inline constexpr builtin dict_methods[] = {
    {"copy", copy_method},
    {"fromkeys", fromkeys_method, {"iterable", "value"}},
    {"get", get_method, {"key", "default"}},
    {"items", [](const call& c) { return view_of("dict_items", entries_of(c.self, c.work), c.work); }},
    {"keys", [](const call& c) { return view_of("dict_keys", c.self.contents().keys, c.work); }},
    {"values", [](const call& c) { return view_of("dict_values", c.self.contents().items, c.work); }},
};

inline value cycle_method(const call& c) {
  if (c.given.positional.empty()) fail("loop.cycle was given nothing");
  return c.given.positional[running_loop(c.self).index % c.given.positional.size()];
}

inline value changed_method(const call& c) {
  const value now = value::tuple(c.given.positional);
  const std::optional<value> before = std::exchange(running_loop(c.self).last_seen, now);
  return value::boolean(!before || !equal(*before, now, c.work));
}

inline constexpr builtin loop_methods[] = {{"changed", changed_method, {"*"}}, {"cycle", cycle_method, {"*"}}};

/// Sets what the arguments of `dict` name: those of a dict or of a list of pairs, then the named ones.
inline void set_entries(collection& entries, const arguments& given, budget& work) {
  if (given.positional.size() > 1) fail("a dict is made from one value");
  for (const value& source : given.positional) {
    if (source.is(kind::undefined)) fail("a dict cannot be made from an undefined value");
    for (const value& pair : source.is(kind::dict) ? entries_of(source, work) : items_of(source, work)) {
      const std::vector<value> parts = unpack(pair, 2, work);
      set_entry(entries, parts[0], parts[1], work);
    }
  }
  for (const auto& [name, item] : given.named) set_entry(entries, name, item, work);
}

inline value named_arguments(const arguments& given, budget& work) {
  collection entries;
  set_entries(entries, {{}, given.named}, work);
  return dict_of(std::move(entries));
}

}  // namespace moraine::detail::jinja
