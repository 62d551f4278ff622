// Unions, intersections and differences of sets of values.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "moraine/grammar/schema/shapes.hpp"

namespace moraine::detail::grammar {

/// Owns the nodes of one request. Any operation may throw `unenforceable`, and then has changed no set.
class value_algebra {
 public:
  static constexpr std::size_t max_alternatives = 10'000;

  /// `peek` gives a node's values, or null if they depend on what is being worked out.
  value_algebra(budget& cost, std::function<const value_set*(node&)> peek) : cost_(cost), peek_(std::move(peek)) {
    any = &nodes.emplace_back();
    none = &nodes.emplace_back();
    everything = {value_set::null | value_set::yes | value_set::no,
                  {std::make_shared<number_shape>()},
                  {std::make_shared<string_shape>()},
                  {std::make_shared<array_shape>(any_array())},
                  {std::make_shared<object_shape>(any_object())}};
    any->values = std::make_shared<value_set>(everything);
    none->values = std::make_shared<value_set>();
  }

  std::deque<node> nodes;
  node* any;
  node* none;
  value_set everything;

  array_shape any_array() const { return {.rest = any}; }
  object_shape any_object() const { return {.others = {{language::everything(), any}}}; }

  node* node_of(condition only) {
    const boost::json::value& source = *only.source;
    const bool trivial = !only.constant && (source.is_bool() || (source.is_object() && source.get_object().empty()));
    return !trivial ? intern({only}) : (source == false) == only.negated ? any : none;
  }

  node* both(node* left, node* right) {
    if (!left || !right || left == none || right == none) return none;
    if (left == any || left == right) return right;
    if (right == any) return left;
    std::vector<condition> all;
    std::ranges::set_union(left->conditions, right->conditions, std::back_inserter(all));
    const auto opposed = [](condition a, condition b) { return a.source == b.source && a.constant == b.constant; };
    return std::ranges::adjacent_find(all, opposed) != all.end() ? none : intern(all);
  }

  /// A list with the shape, or an empty one if that plainly has no value.
  template <class Shape>
  shapes<Shape> just(Shape shape) {
    if (!finish(shape)) return {};
    return {std::make_shared<Shape>(std::move(shape))};
  }

  template <class Shape>
  shapes<Shape> both(const shapes<Shape>& left, const shapes<Shape>& right) {
    if (left.size() * right.size() > 1) cost_.spend(16 * left.size() * right.size());  // A plain `type` is always free.
    shapes<Shape> all;
    for (const auto& first : left) {
      for (const auto& second : right) {
        if (is_any(first) || is_any(second) || first == second) {
          all.push_back(is_any(first) ? second : first);
        } else {
          add(all, meet(*first, *second));
        }
      }
    }
    return tidy(std::move(all));
  }

  value_set both(const value_set& left, const value_set& right) {
    return {left.words & right.words,        both(left.numbers, right.numbers), both(left.strings, right.strings),
            both(left.arrays, right.arrays), both(left.objects, right.objects), left.exact && right.exact};
  }

  value_set either(const std::vector<value_set>& parts) {
    value_set all;
    for (const value_set& part : parts) {
      all.words |= part.words;
      all.exact &= part.exact;
      add(all.numbers, part.numbers);
      add(all.strings, part.strings);
      add(all.arrays, part.arrays);
      add(all.objects, part.objects);
    }
    return {all.words, tidy(all.numbers), tidy(all.strings), tidy(all.arrays), tidy(all.objects), all.exact};
  }

  /// A set that is not exact has values that its schema refuses, so none of them may be taken away.
  value_set without(value_set left, const value_set& right) {
    left.exact &= right.exact;
    if (!right.exact) return left;
    return {
        left.words & ~right.words,          without(left.numbers, right.numbers), without(left.strings, right.strings),
        without(left.arrays, right.arrays), without(left.objects, right.objects), left.exact};
  }

 private:
  node* intern(const std::vector<condition>& conditions) {
    cost_.spend(2 * sizeof(condition) * conditions.size());
    if (const auto found = known_.find(conditions); found != known_.end()) return found->second;
    cost_.spend(128);
    return known_[conditions] = &nodes.emplace_back(conditions);
  }

  template <class Shape>
  bool is_any(const std::shared_ptr<Shape>& shape) const {
    const void* address = shape.get();
    return address == everything.numbers[0].get() || address == everything.strings[0].get() ||
           address == everything.arrays[0].get() || address == everything.objects[0].get();
  }

  template <class Shape>
  void add(shapes<Shape>& all, const shapes<Shape>& more) {
    cost_.spend(16 * more.size());
    all.insert(all.end(), more.begin(), more.end());
  }

  template <class Shape>
  shapes<Shape> tidy(shapes<Shape> all) const {
    const auto widest = std::ranges::find_if(all, [&](const auto& each) { return is_any(each); });
    if (widest != all.end()) return {*widest};
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    if (all.size() > max_alternatives)
      throw unenforceable(message("a value has over ", max_alternatives, " alternatives"));
    return all;
  }

  bool finish(number_shape& shape) {
    cost_.spend(900 + 256 * shape.avoided.size());
    return shape.meets(shape.low, shape.high);
  }

  bool finish(string_shape& shape) {
    cost_.spend(sizeof shape);
    return shape.measure(cost_);
  }

  bool finish(array_shape& shape) {
    cost_.spend(sizeof shape + sizeof(node*) * shape.prefix.size());
    if (shape.rest == none) shape.most = std::min(shape.most, std::ssize(shape.prefix));
    return shape.fewest <= shape.most;
  }

  bool finish(object_shape& shape) {
    std::erase_if(shape.others, [&](const auto& each) { return !each.names || each.value == none; });
    shape.required = 0;
    cost_.spend(sizeof shape);
    for (const auto& each : shape.declared) {
      cost_.spend(sizeof each + each.name.size());
      if (each.required && each.value == none) return false;
      shape.required += each.required ? 1 : 0;
    }
    for (auto& family : shape.others) {
      if (shape.fewest == 0) break;
      family.undeclared = (*family.names)[0].endings;
      for (const auto& each : shape.declared) {
        cost_.spend(1 + each.name.size() / 8);
        family.undeclared -= family.names->has(each.name) ? 1 : 0;
      }
    }
    return std::max(shape.fewest, shape.required) <= shape.most;
  }

  /// Whether one look shows that no value is in both. Without it, each `oneOf` and `if` would multiply alternatives.
  bool apart(node* left, node* right) {
    if (!left || !right) return true;
    if (left == right || left == any || right == any) return false;
    const value_set* ours = peek_(*left);
    const value_set* theirs = ours ? peek_(*right) : nullptr;
    return theirs && (ours->words & theirs->words) == 0 && (ours->arrays.empty() || theirs->arrays.empty()) &&
           (ours->objects.empty() || theirs->objects.empty()) && both(ours->numbers, theirs->numbers).empty() &&
           both(ours->strings, theirs->strings).empty();
  }

  shapes<number_shape> meet(const number_shape& left, const number_shape& right) {
    if (left.low > right.high || right.low > left.high) return {};
    number_shape shape = left;
    shape.low = std::max(left.low, right.low);
    shape.high = std::min(left.high, right.high);
    if (right.step != 1) shape.divide_by(right.step);
    shape.avoided.insert(shape.avoided.end(), right.avoided.begin(), right.avoided.end());
    return just(std::move(shape));
  }

  shapes<string_shape> meet(const string_shape& left, const string_shape& right) {
    return just(string_shape{language::both(left.text, right.text, cost_), std::max(left.shortest, right.shortest),
                             std::min(left.longest, right.longest)});
  }

  shapes<array_shape> meet(const array_shape& left, const array_shape& right) {
    array_shape shape{
        {}, both(left.rest, right.rest), std::max(left.fewest, right.fewest), std::min(left.most, right.most)};
    shape.unique = left.unique || right.unique;
    const std::int64_t listed = std::max(std::ssize(left.prefix), std::ssize(right.prefix));
    cost_.spend(listed);
    for (std::int64_t i = 0; i < std::min(shape.fewest, listed + 1); ++i) {
      if (apart(left.item(i), right.item(i))) return {};
    }
    for (std::int64_t i = 0; i < listed; ++i) shape.prefix.push_back(both(left.item(i), right.item(i)));
    return just(std::move(shape));
  }

  shapes<object_shape> meet(const object_shape& left, const object_shape& right) {
    std::map<std::string_view, bool> names;  // And whether each is required.
    for (const object_shape* side : {&left, &right}) {
      for (const auto& each : side->declared) {
        cost_.spend((8 + each.name.size() / 8) * (1 + left.others.size() + right.others.size()));
        if (each.required && apart(left.value_of(each.name), right.value_of(each.name))) return {};
        names[each.name] |= each.required;
      }
    }
    object_shape shape{.invites_others = left.invites_others || right.invites_others,
                       .lists_names = left.lists_names || right.lists_names,
                       .fewest = std::max(left.fewest, right.fewest),
                       .most = std::min(left.most, right.most)};
    for (const auto& [name, required] : names) {
      shape.declared.push_back({std::string(name), both(left.value_of(name), right.value_of(name)), required});
    }
    for (const auto& ours : left.others) {
      for (const auto& theirs : right.others) {
        shape.others.push_back({language::both(ours.names, theirs.names, cost_), both(ours.value, theirs.value)});
      }
    }
    return just(std::move(shape));
  }

  template <class Shape>
  shapes<Shape> without(shapes<Shape> left, const shapes<Shape>& right) {
    for (const auto& taken : right) {
      shapes<Shape> rest;
      for (const auto& each : left) {
        cost_.spend(16);
        if (is_any(taken) || each == taken) continue;
        if (both<Shape>({each}, {taken}).empty()) {
          rest.push_back(each);
        } else {
          for (const Shape& piece : outside(*each, *taken)) add(rest, meet(*each, piece));
        }
      }
      left = tidy(std::move(rest));
    }
    return left;
  }

  /// Nodes that together have the values of `own` that are not in `taken`.
  std::vector<node*> outside(node* own, node* taken) {
    if (!own || own == none) return {};
    if (!taken || taken == none) return {any};
    std::vector<node*> pieces;
    for (const condition& each : taken->conditions) {
      if (std::ranges::binary_search(own->conditions, each)) continue;
      pieces.push_back(node_of({each.source, each.constant, !each.negated}));
    }
    return pieces;
  }

  // Each of these gives the ways in which a value of `own` can fail to be in `taken`.

  static std::vector<number_shape> outside(const number_shape& own, const number_shape& taken) {
    std::vector<number_shape> pieces;
    if (taken.low > own.low) pieces.push_back({.high = beyond(taken.low, -1, own.whole)});
    if (taken.high < own.high) pieces.push_back({.low = beyond(taken.high, 1, own.whole)});
    if (taken.step != 1 && taken.low != taken.high) pieces.push_back({.avoided = {taken.step}});
    for (const decimal& each : taken.avoided) pieces.emplace_back().divide_by(each);
    return pieces;
  }

  std::vector<string_shape> outside(const string_shape& own, const string_shape& taken) {
    std::vector<string_shape> pieces(1);
    pieces[0].text = language::without(language::everything(), taken.text, cost_);
    if (taken.shortest > own.shortest) pieces.push_back({.longest = taken.shortest - 1});
    if (taken.longest < own.longest) pieces.push_back({.shortest = taken.longest + 1});
    return pieces;
  }

  template <class Shape>
  static std::vector<Shape> other_counts(const Shape& own, const Shape& taken, const Shape& free) {
    std::vector<Shape> pieces;
    if (taken.fewest > own.fewest) pieces.emplace_back(free).most = taken.fewest - 1;
    if (taken.most < own.most) pieces.emplace_back(free).fewest = taken.most + 1;
    return pieces;
  }

  std::vector<array_shape> outside(const array_shape& own, const array_shape& taken) {
    std::vector<array_shape> pieces = other_counts(own, taken, any_array());
    const std::int64_t listed = std::max(std::ssize(own.prefix), std::ssize(taken.prefix));
    const std::int64_t most = std::min(own.most, taken.most);
    if (taken.unique && !own.unique && most > 1) throw unenforceable("it asks that some item occur twice");
    if (most > listed + max_spelled_items && !outside(own.rest, taken.rest).empty()) {
      throw unenforceable("it asks that some item of a long array differ from a schema");
    }
    for (std::int64_t i = 0; i < std::min(most, listed + max_spelled_items); ++i) {
      for (node* other : outside(own.item(i), taken.item(i))) {
        cost_.spend(sizeof(node*) * i);
        pieces.push_back({std::vector(i + 1, any), any, i + 1});
        pieces.back().prefix.back() = other;
      }
    }
    return pieces;
  }

  std::vector<object_shape> outside(const object_shape& own, const object_shape& taken) {
    std::vector<object_shape> pieces = other_counts(own, taken, any_object());
    for (const auto& ours : own.others) {
      language_ptr doubtful = ours.names;
      for (const auto& theirs : taken.others) {
        if (outside(ours.value, theirs.value).empty()) doubtful = language::without(doubtful, theirs.names, cost_);
      }
      if (doubtful) throw unenforceable("it asks that some property of any name differ from a schema");
    }
    const auto with = [&](std::string_view name, node* value, bool required) {
      cost_.spend(sizeof(object_shape) + name.size());
      pieces.emplace_back(any_object()).declared = {{std::string(name), value, required}};
    };
    std::set<std::string_view> names;
    for (const auto& each : own.declared) names.insert(each.name);
    for (const auto& each : taken.declared) {
      names.insert(each.name);
      if (each.required) with(each.name, none, false);
    }
    for (const std::string_view name : names) {
      for (node* other : outside(own.value_of(name), taken.value_of(name))) with(name, other, true);
    }
    return pieces;
  }

  static constexpr std::int64_t max_spelled_items = 16;

  budget& cost_;
  std::function<const value_set*(node&)> peek_;
  std::map<std::vector<condition>, node*> known_;
};

}  // namespace moraine::detail::grammar
