// The filters that compare items with one another.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/builtins/item_key.hpp"

namespace moraine::detail::jinja {

inline value sort_filter(const call& c) {
  const value paths = c.optional(2);
  std::vector<item_key> columns;
  if (paths.is(kind::string)) {
    for (const byte_range part : cut(paths.as_string(), ",", -1, c.work)) {
      columns.emplace_back(substring(paths, part, c.work), c.context);
    }
  } else {
    columns.emplace_back(paths, c.context);
  }
  const std::vector<value> items = items_of(c.self, c.work);
  std::vector<value> keys;
  keys.reserve(items.size());
  for (const value& item : items) {
    c.work.spend_steps(6 + columns.size());
    std::vector<value> row;
    row.reserve(columns.size());
    for (const item_key& column : columns) row.push_back(column.comparable(item, c.flag(1)));
    keys.push_back(value::list(std::move(row)));
  }
  return value::list(sorted_by(keys, items, c.flag(0), c.work));
}

inline std::vector<value> keys_of(const std::vector<value>& items, const item_key& key, bool case_sensitive) {
  std::vector<value> keys;
  keys.reserve(items.size());
  for (const value& item : items) keys.push_back(key.comparable(item, case_sensitive));
  return keys;
}

inline value dictsort_filter(const call& c) {
  const value by = c.optional(1, value::trusted("key"));
  if (by.as_string() != "key" && by.as_string() != "value") fail("dictsort cannot sort by ", quote(by.as_string()));
  const std::vector<value> pairs = entries_of(c.self, c.work);
  const item_key key(value::integer(by.as_string() == "key" ? 0 : 1), c.context);
  return value::list(sorted_by(keys_of(pairs, key, c.flag(0)), pairs, c.flag(2), c.work));
}

inline value groupby_filter(const call& c) {
  const item_key key(c.required(0), c.context, c.optional(1));
  const std::vector<value> items = items_of(c.self, c.work);
  const std::vector<value> keys = keys_of(items, key, c.flag(2));
  const std::vector<std::size_t> order = sorted_order(keys, false, c.work);
  const std::vector<value> names{value::trusted("grouper"), value::trusted("list")};
  std::vector<value> groups;
  for (std::size_t i = 0; i < order.size();) {
    c.work.spend_steps(16);
    const std::size_t first = order[i++];
    std::vector<value> members{items[first]};
    while (i < order.size() && equal(keys[first], keys[order[i]], c.work)) members.push_back(items[order[i++]]);
    groups.push_back(value::collect(kind::tuple, names, {key(items[first]), value::list(std::move(members))}));
  }
  return value::list(std::move(groups));
}

template <bool Greatest>
value extreme_filter(const call& c) {
  const std::vector<value> items = items_of(c.self, c.work);
  if (items.empty()) return {};
  const std::vector<value> keys = keys_of(items, item_key(c.optional(1), c.context), c.flag(0));
  const auto best = std::min_element(keys.begin(), keys.end(), [&](const value& a, const value& b) {
    return compare(Greatest ? ">" : "<", a, b, c.work);
  });
  return items[best - keys.begin()];
}

inline value unique_filter(const call& c) {
  return generate(c.work, [&](std::vector<value>& kept) {
    const item_key key(c.optional(1), c.context);
    // Strings and numbers have an order, so that many of them stay fast.
    const auto less = [&](const value& a, const value& b) {
      return a.is_number() != b.is_number() ? a.is_number() : order_of(a, b, c.work) < 0;
    };
    std::set<value, decltype(less)> ordered(less);
    collection others;
    for_each_item(c.self, c.work, [&](value item) {
      c.work.spend_steps(2);
      const value seen = key.comparable(item, c.flag(0));
      const std::size_t before = ordered.size() + others.keys.size();
      if (seen.is_number() || seen.is(kind::string)) {
        ordered.insert(seen);
      } else {
        set_entry(others, seen, {}, c.work);
      }
      if (ordered.size() + others.keys.size() > before) kept.push_back(std::move(item));
    });
  });
}

inline constexpr builtin order_filters[] = {
    {"dictsort", dictsort_filter, {"case_sensitive", "by", "reverse"}},
    {"groupby", groupby_filter, {"attribute", "default", "case_sensitive"}},
    {"max", extreme_filter<true>, {"case_sensitive", "attribute"}},
    {"min", extreme_filter<false>, {"case_sensitive", "attribute"}},
    {"sort", sort_filter, {"reverse", "case_sensitive", "attribute"}},
    {"unique", unique_filter, {"case_sensitive", "attribute"}},
};

}  // namespace moraine::detail::jinja
