// What a schema allows, without references or combinators: for each type of value, a list of alternatives.
#pragma once

#include <algorithm>
#include <boost/json/value.hpp>
#include <compare>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/grammar/schema/numbers.hpp"
#include "moraine/grammar/text/language.hpp"

namespace moraine::detail::grammar {

/// A height is the least nesting that some value has: 0 for a number, 1 for `[]`. This is that of no value at all.
inline constexpr int no_height = std::numeric_limits<int>::max();

/// A part of a schema, or a constant within one, that a value must match or must not.
struct condition {
  const boost::json::value* source;
  bool constant = false;
  bool negated = false;

  auto operator<=>(const condition&) const = default;
};

struct value_set;

/// The values that meet some conditions. They are worked out on demand, which is how a schema can refer to itself.
struct node {
  std::vector<condition> conditions{};  ///< Sorted.
  std::shared_ptr<const value_set> values{};
  int height = no_height;
};

struct string_shape {
  language_ptr text = language::everything();
  std::int64_t shortest = 0;
  std::int64_t longest = unlimited;
  /// At `(n - 1) * states + state`: the fewest characters, but at least n, from there to an end. Negative for none.
  std::vector<int> distances{};

  /// Whether a string that has reached `state` with `length` characters can be finished.
  bool may_finish(int state, std::int64_t length) const {
    const language::state& here = (*text)[state];
    const std::int64_t lacking = shortest - length;
    const std::int64_t more = lacking <= here.distance || here.keeps_plain_text
                                  ? std::max(lacking, here.distance)
                                  : distances[(lacking - 1) * text->states().size() + state];
    return more >= 0 && length + more <= longest;
  }

  /// Fills `distances`. False if the shape has no string.
  bool measure(budget& cost) {
    distances.clear();
    if (!text || shortest > longest) return false;
    const auto states = text->states();
    for (std::int64_t n = 1; n <= shortest && text != language::everything(); ++n) {
      for (const language::state& each : states) {
        cost.spend(2 * sizeof(int) + each.next.size());
        std::int64_t best = -1;
        for (const edge& way : each.next) {
          const std::int64_t rest = n == 1 ? states[way.to].distance : distances[(n - 2) * states.size() + way.to];
          if (rest >= 0 && (best < 0 || rest + 1 < best)) best = rest + 1;
        }
        distances.push_back(static_cast<int>(best));
      }
    }
    return may_finish(0, 0);
  }
};

struct object_shape {
  struct property {
    std::string name;
    node* value;
    bool required = false;
  };

  struct family {
    language_ptr names;
    node* value;
    std::int64_t undeclared = 0;  ///< How many of the names are. Counted only where the object has a least size.
  };

  std::vector<property> declared{};  ///< Sorted by name.
  std::vector<family> others{};      ///< They share no name. One that none of them has is forbidden.
  bool invites_others = false;       ///< The schema speaks of them, and does not merely fail to forbid them.
  bool lists_names = false;          ///< It has `properties`, if only an empty list of them.
  std::int64_t fewest = 0;
  std::int64_t most = unlimited;
  std::int64_t required = 0;
  int height = no_height;

  const property* find(std::string_view name) const {
    const auto found = std::ranges::lower_bound(declared, name, {}, &property::name);
    return found != declared.end() && found->name == name ? &*found : nullptr;
  }

  /// Null for a name that is forbidden.
  node* value_of(std::string_view name) const {
    if (const property* own = find(name)) return own->value;
    const auto found = std::ranges::find_if(others, [&](const family& each) { return each.names->has(name); });
    return found == others.end() ? nullptr : found->value;
  }

  /// Whether it has an object whose members have at most the height `room`.
  bool fits(int room) const {
    std::int64_t names = 0;
    for (const property& each : declared) {
      if (each.value->height > room && each.required) return false;
      names += each.value->height <= room ? 1 : 0;
    }
    for (const family& each : others) {
      names = std::min(unlimited, names + (each.value->height <= room ? each.undeclared : 0));
    }
    return names >= fewest;
  }
};

struct array_shape {
  std::vector<node*> prefix{};
  node* rest = nullptr;
  std::int64_t fewest = 0;
  std::int64_t most = unlimited;
  bool unique = false;
  std::shared_ptr<object_shape> names{};  ///< Strings that must differ are written as the keys of an object are.
  int height = no_height;

  node* item(std::int64_t index) const { return index < std::ssize(prefix) ? prefix[index] : rest; }

  /// Whether it has an array whose items have at most the height `room`.
  bool fits(int room) const {
    for (std::int64_t i = 0; i < std::min(fewest, std::ssize(prefix) + 1); ++i) {
      if (item(i)->height > room) return false;
    }
    return fewest <= most;
  }
};

/// Sets share their shapes, which only their heights ever change.
template <class Shape>
using shapes = std::vector<std::shared_ptr<Shape>>;

struct value_set {
  enum : unsigned { null = 1, yes = 2, no = 4 };

  unsigned words = 0;
  shapes<number_shape> numbers{};
  shapes<string_shape> strings{};
  shapes<array_shape> arrays{};
  shapes<object_shape> objects{};
  bool exact = true;  ///< Otherwise something was passed over, and it has more values than its schema.

  bool has_scalars() const { return words != 0 || !numbers.empty() || !strings.empty(); }
};

}  // namespace moraine::detail::grammar
