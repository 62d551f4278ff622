// Equality and order, with Python's rules, and what rests on them: dicts' keys, `in` and sorting.
#pragma once

#include <algorithm>
#include <compare>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/iteration.hpp"

namespace moraine::detail::jinja {

inline value* find_entry(collection& entries, const value& key, budget& work);

inline bool equal(const value& a, const value& b, budget& work) {
  const nesting level = work.descend();
  if (a.is_number() && b.is_number()) return a.as_number() == b.as_number();
  if (a.type() != b.type()) return false;
  if (a.is(kind::string)) {
    if (a.as_text().size() != b.as_text().size()) return false;
    work.spend_bytes(a.as_text().size());
    return a.as_string() == b.as_string();
  }
  if (a.is(kind::view)) lack("comparing views of dicts");
  if (!a.is_indexable() && !a.is(kind::dict)) return a.same_object(b);

  const collection& left = a.contents();
  collection& right = b.contents();
  if (left.items.size() != right.items.size()) return false;
  for (std::size_t i = 0; i < left.items.size(); ++i) {
    const value* other = a.is(kind::dict) ? find_entry(right, left.keys[i], work) : &right.items[i];
    if (!other || !equal(left.items[i], *other, work)) return false;
  }
  return true;
}

inline value* find_entry(collection& entries, const value& key, budget& work) {
  for (std::size_t i = 0; i < entries.keys.size(); ++i) {
    if (equal(entries.keys[i], key, work)) return &entries.items[i];
  }
  return nullptr;
}

inline void require_hashable(const value& key, budget& work) {
  const nesting level = work.descend();
  const bool set_like = key.is(kind::view) && key.contents().label != "dict_values";
  if (key.is(kind::list) || key.is(kind::dict) || set_like) fail(key.type_name(), " cannot be a key");
  if (!key.is(kind::tuple)) return;
  for (const value& item : key.contents().items) require_hashable(item, work);
}

/// `find_entry` for the operations in which Python hashes the key.
inline value* find_hashed(collection& entries, const value& key, budget& work) {
  require_hashable(key, work);
  return find_entry(entries, key, work);
}

inline void set_entry(collection& entries, const value& key, value item, budget& work) {
  if (value* present = find_hashed(entries, key, work)) {
    *present = std::move(item);
  } else {
    work.spend_steps(4);
    entries.keys.push_back(key);
    entries.items.push_back(std::move(item));
  }
}

inline bool contains(const value& whole, const value& part, budget& work) {
  if (whole.is(kind::dict)) return find_hashed(whole.contents(), part, work) != nullptr;
  if (whole.is(kind::string)) {
    work.spend_search(whole.as_text().size(), part.as_text().size());
    return whole.as_string().find(part.as_string()) != std::string::npos;
  }
  item_reader reader(whole, work);
  while (const auto item = reader.next()) {
    if (equal(*item, part, work)) return true;
  }
  return false;
}

inline std::partial_ordering order_of(const value& a, const value& b, budget& work) {
  const nesting level = work.descend();
  if (a.is_number() && b.is_number()) return a.as_number() <=> b.as_number();
  if (a.is(kind::string) && b.is(kind::string)) {
    work.spend_bytes(std::min(a.as_text().size(), b.as_text().size()));
    return a.as_string() <=> b.as_string();  // UTF-8 sorts as its characters do.
  }
  if (a.is(kind::view) && b.is(kind::view)) lack("comparing views of dicts");
  if (a.type() != b.type() || !(a.is(kind::list) || a.is(kind::tuple))) {
    fail("cannot order ", a.type_name(), " and ", b.type_name());
  }
  const std::vector<value>& left = a.contents().items;
  const std::vector<value>& right = b.contents().items;
  for (std::size_t i = 0; i < left.size() && i < right.size(); ++i) {
    if (!equal(left[i], right[i], work)) return order_of(left[i], right[i], work);
  }
  return left.size() <=> right.size();
}

/// `symbol` is one of == != < <= > >=, `in` and `not in`.
inline bool compare(std::string_view symbol, const value& a, const value& b, budget& work) {
  if (symbol == "==" || symbol == "!=") return equal(a, b, work) == (symbol == "==");
  if (symbol == "in" || symbol == "not in") return contains(b, a, work) == (symbol == "in");
  const std::partial_ordering order = order_of(a, b, work);
  return symbol == "<" ? order < 0 : symbol == "<=" ? order <= 0 : symbol == ">" ? order > 0 : order >= 0;
}

/// The indices of the keys, sorted. Equal keys stay in their order, also in reverse.
inline std::vector<std::size_t> sorted_order(std::span<const value> keys, bool reverse, budget& work) {
  std::vector<std::size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return order_of(keys[reverse ? b : a], keys[reverse ? a : b], work) < 0;
  });
  return order;
}

inline std::vector<value> sorted_by(std::span<const value> keys, std::span<const value> items, bool reverse,
                                    budget& work) {
  work.spend_steps(items.size());
  std::vector<value> sorted;
  sorted.reserve(items.size());
  for (const std::size_t i : sorted_order(keys, reverse, work)) sorted.push_back(items[i]);
  return sorted;
}

}  // namespace moraine::detail::jinja
