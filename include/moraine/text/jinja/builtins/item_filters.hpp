// The filters that pick, map, cut up and add up items.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/builtins/item_key.hpp"
#include "moraine/text/jinja/operators.hpp"

namespace moraine::detail::jinja {

inline value default_filter(const call& c) {
  const bool missing = c.self.is(kind::undefined) || (c.flag(1) && !is_true(c.self));
  return missing ? c.optional(0, value::trusted("")) : c.self;
}

inline value attr_filter(const call& c) {
  if (c.self.is(kind::undefined)) fail("an undefined value has no attributes");
  return own_attribute(c.self, c.required(0), c.context).value_or(value());
}

inline value items_filter(const call& c) {
  return generate(c.work, [&](std::vector<value>& pairs) {
    if (!c.self.is(kind::undefined)) pairs = entries_of(c.self, c.work);
  });
}

inline value last_filter(const call& c) {
  if (c.self.is(kind::generator)) fail("a generator has no last item");
  if (c.self.is_indexable() || c.self.is(kind::string)) return subscript(c.self, value::integer(-1), c.context);
  const std::vector<value> items = items_of(c.self, c.work);
  return items.empty() ? value() : items.back();
}

inline value reverse_filter(const call& c) {
  if (c.self.is(kind::string)) return slice(c.self, value::none(), value::none(), value::integer(-1), c.work);
  std::vector<value> items = items_of(c.self, c.work);
  std::ranges::reverse(items);
  return value::sequence(c.self.is(kind::generator) ? kind::list : kind::generator, std::move(items));
}

inline value join_filter(const call& c) {
  const value separator = to_string(c.optional(0, value()), c.work);
  const item_key key(c.optional(1), c.context);
  text_builder joined(c.work);
  bool first = true;
  for_each_item(c.self, c.work, [&](const value& item) {
    if (!std::exchange(first, false)) joined.append(separator.as_text());
    write_text(joined, key(item));
  });
  return value::string(joined);
}

/// Python 3.12 carries the rounding errors of a sum of floats along, and adds them at the end.
inline value sum_filter(const call& c) {
  const item_key key(c.optional(0), c.context);
  value total = c.optional(1, value::integer(0));
  if (total.is(kind::string)) fail("sum cannot add strings");
  double lost = 0;
  for_each_item(c.self, c.work, [&](const value& item) {
    const value term = key(item);
    const value before = std::exchange(total, arithmetic("+", total, term, c.work));
    if (!before.is(kind::real) || !term.is(kind::real)) return;
    const bool larger = std::abs(term.as_real()) > std::abs(before.as_real());
    lost += ((larger ? term : before).as_real() - total.as_real()) + (larger ? before : term).as_real();
  });
  return lost != 0 && std::isfinite(lost) ? arithmetic("+", total, value::real(lost), c.work) : total;
}

inline value batch_filter(const call& c) {
  const value& size = c.required(0);
  return generate(c.work, [&](std::vector<value>& batches) {
    std::vector<value> batch;
    for_each_item(c.self, c.work, [&](value item) {
      c.work.spend_steps(6);
      if (equal(value::integer(std::ssize(batch)), size, c.work))
        batches.push_back(value::list(std::exchange(batch, {})));
      batch.push_back(std::move(item));
    });
    if (batch.empty()) return;
    while (!c.optional(1).is(kind::none) && std::ssize(batch) < size.as_integer()) {
      c.work.spend_steps(2);
      batch.push_back(c.required(1));
    }
    batches.push_back(value::list(std::move(batch)));
  });
}

inline value slice_filter(const call& c) {
  return generate(c.work, [&](std::vector<value>& slices) {
    const std::vector<value> items = items_of(c.self, c.work);
    const std::int64_t count = c.required(0).as_integer();
    if (count == 0) fail("slice cannot make 0 slices");
    auto begin = items.begin();
    for (std::int64_t i = 0; i < count; ++i) {
      c.work.spend_steps(8);
      const bool longer = i < std::ssize(items) % count;
      const auto end = begin + std::ssize(items) / count + longer;
      std::vector<value> part(std::exchange(begin, end), end);
      if (!longer && !c.optional(1).is(kind::none)) part.push_back(c.required(1));
      slices.push_back(value::list(std::move(part)));
    }
  });
}

/// The arguments are the name of a filter and that filter's own, or else `attribute` and `default`.
inline value map_filter(const call& c) {
  return generate(c.work, [&](std::vector<value>& results) {
    if (!is_true(c.self)) return;
    if (!c.given.positional.empty()) {
      const std::string& name = c.given.positional[0].as_string();
      const arguments rest = c.given.after(1, c.work);
      for_each_item(c.self, c.work,
                    [&](const value& item) { results.push_back(apply_filter(name, item, rest, c.context)); });
      return;
    }
    constexpr std::array<std::string_view, 2> names{"attribute", "default"};
    arguments surplus;
    const auto bound = bind_arguments<std::string_view>(names, c.given, surplus, c.work);
    require_no_surplus(c.name, surplus);
    if (!bound[0]) fail("map needs a filter or an attribute");
    const item_key key(*bound[0], c.context, bound[1].value_or(value::none()));
    for_each_item(c.self, c.work, [&](const value& item) { results.push_back(key(item)); });
  });
}

/// The arguments are an attribute (if `ByAttribute`), then optionally the name of a test and that test's own.
template <bool Keep, bool ByAttribute>
value select_filter(const call& c) {
  return generate(c.work, [&](std::vector<value>& kept) {
    if (!is_true(c.self)) return;
    const std::vector<value>& given = c.given.positional;
    if (ByAttribute && given.empty()) fail(c.name, " lacks the name of an attribute");
    const item_key key(ByAttribute ? given[0] : value::none(), c.context);
    const std::size_t test = ByAttribute ? 1 : 0;
    const arguments rest = c.given.after(test + 1, c.work);
    for_each_item(c.self, c.work, [&](value item) {
      const value verdict =
          test < given.size() ? apply_test(given[test].as_string(), key(item), rest, c.context) : key(item);
      if (is_true(verdict) == Keep) kept.push_back(std::move(item));
    });
  });
}

inline constexpr builtin item_filters[] = {
    {"attr", attr_filter, {"name"}},
    {"batch", batch_filter, {"linecount", "fill_with"}},
    {"count", [](const call& c) { return value::integer(length_of(c.self, c.work)); }},
    {"d", default_filter, {"default_value", "boolean"}},
    {"default", default_filter, {"default_value", "boolean"}},
    {"first", [](const call& c) { return item_reader(c.self, c.work).next().value_or(value()); }},
    {"items", items_filter},
    {"join", join_filter, {"d", "attribute"}},
    {"last", last_filter},
    {"length", [](const call& c) { return value::integer(length_of(c.self, c.work)); }},
    {"list", [](const call& c) { return value::list(items_of(c.self, c.work)); }},
    {"map", map_filter, {"*"}},
    {"reject", select_filter<false, false>, {"*"}},
    {"rejectattr", select_filter<false, true>, {"*"}},
    {"reverse", reverse_filter},
    {"select", select_filter<true, false>, {"*"}},
    {"selectattr", select_filter<true, true>, {"*"}},
    {"slice", slice_filter, {"slices", "fill_with"}},
    {"sum", sum_filter, {"attribute", "start"}},
};

}  // namespace moraine::detail::jinja
