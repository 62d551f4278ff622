// The shapes that a schema's own keywords ask for, type by type.
#pragma once

#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/grammar/schema/algebra.hpp"
#include "moraine/grammar/schema/keywords.hpp"
#include "moraine/grammar/text/regex.hpp"

namespace moraine::detail::grammar {

/// Where the keywords ask for nothing, the result is the algebra's shape for anything.
class assertions {
 public:
  static constexpr std::size_t max_pattern_bytes = 16 << 20;

  assertions(value_algebra& algebra, budget& cost) : algebra_(algebra), cost_(cost) {
    number_shape whole;
    whole.divide_by(decimal_one());
    integers_ = {std::make_shared<number_shape>(std::move(whole))};
  }

  value_set of_types(json_types types) const {
    value_set some = algebra_.everything;
    if (!types.has(json_types::null)) some.words &= ~value_set::null;
    if (!types.has(json_types::boolean)) some.words &= value_set::null;
    if (!types.has(json_types::fraction)) some.numbers = integers_;
    if (!types.has(json_types::integer)) some.numbers.clear();
    if (!types.has(json_types::string)) some.strings.clear();
    if (!types.has(json_types::array)) some.arrays.clear();
    if (!types.has(json_types::object)) some.objects.clear();
    return some;
  }

  value_set of_constants(std::span<const boost::json::value> constants) {
    std::vector<value_set> parts(1);
    std::vector<std::string_view> strings;
    for (const boost::json::value& each : constants) {
      if (each.is_string()) {
        strings.push_back(each.get_string());
      } else if (each.is_null() || each.is_bool()) {
        parts[0].words |= each.is_null() ? value_set::null : each == true ? value_set::yes : value_set::no;
      } else {
        parts.push_back(of_constant(each));
      }
    }
    if (!strings.empty()) parts[0].strings = algebra_.just(string_shape{language::of(std::move(strings), cost_)});
    return algebra_.either(parts);
  }

  shapes<number_shape> numbers(const keywords& schema) {
    const bool whole = (schema.types() & json_types::fraction) == 0;
    number_shape shape;
    bool asked = false;
    const auto bound = [&](decimal& own, int inwards, const char* closed, const char* open) {
      for (const char* name : {closed, open}) {
        const auto* given = schema.find(name);
        if (!given || !given->is_number()) continue;
        const bool exclusive = name == open || schema.is_true(open);
        const decimal limit = exclusive ? beyond(to_decimal(*given), inwards, whole) : to_decimal(*given);
        own = inwards > 0 ? std::max(own, limit) : std::min(own, limit);
        asked = true;
      }
    };
    bound(shape.low, 1, "minimum", "exclusiveMinimum");
    bound(shape.high, -1, "maximum", "exclusiveMaximum");
    const auto* divisor = schema.find("multipleOf");
    if (divisor) shape.divide_by(to_decimal(*divisor));
    return asked || divisor ? algebra_.just(std::move(shape)) : algebra_.everything.numbers;
  }

  shapes<string_shape> lengths(const keywords& schema) {
    if (!schema.find("minLength") && !schema.find("maxLength")) return algebra_.everything.strings;
    return algebra_.just(
        string_shape{.shortest = schema.count("minLength", 0), .longest = schema.count("maxLength", unlimited)});
  }

  language_ptr matching(std::string_view pattern) {
    if (const auto found = patterns_.find(pattern); found != patterns_.end()) return found->second;
    return patterns_[pattern] = cost_.within(max_pattern_bytes, [&] { return regex_parser::search(pattern, cost_); });
  }

  shapes<array_shape> arrays(const keywords& schema) {
    const auto* items = schema.find("items");
    const bool old = items && items->is_array();
    const auto* prefix = old ? items : schema.find("prefixItems");
    const auto* rest = old ? schema.find("additionalItems") : items;
    array_shape shape{{}, node_or_any(rest), schema.count("minItems", 0), schema.count("maxItems", unlimited)};
    shape.unique = schema.is_true("uniqueItems");
    if (!prefix && !rest && !shape.unique && shape.fewest == 0 && shape.most == unlimited)
      return algebra_.everything.arrays;
    for (const auto& each : listed(prefix)) shape.prefix.push_back(algebra_.node_of({&each}));
    return algebra_.just(std::move(shape));
  }

  shapes<object_shape> objects(const keywords& schema) {
    const auto* additional = schema.find("additionalProperties");
    const auto* patterns = schema.find("patternProperties");
    const auto* properties = schema.find("properties");
    object_shape shape{.others = patterns ? families(patterns->get_object()) : std::vector<object_shape::family>(),
                       .invites_others = patterns || (additional && *additional != false),
                       .lists_names = properties != nullptr,
                       .fewest = schema.count("minProperties", 0),
                       .most = schema.count("maxProperties", unlimited)};
    std::map<std::string_view, std::pair<node*, bool>> declared;
    if (properties) {
      for (const auto& [name, value] : properties->get_object()) {
        cost_.spend((1 + name.size() / 8) * shape.others.size());
        node* patterned = shape.value_of(name);
        declared[name].first = algebra_.both(algebra_.node_of({&value}), patterned ? patterned : algebra_.any);
      }
    }
    language_ptr unmatched = language::everything();
    for (const auto& each : shape.others) unmatched = language::without(unmatched, each.names, cost_);
    if (unmatched) shape.others.push_back({unmatched, node_or_any(additional)});
    for (const auto& name : listed(schema.find("required"))) {
      cost_.spend((1 + name.get_string().size() / 8) * shape.others.size());
      declared.try_emplace(name.get_string(), shape.value_of(name.get_string()), true).first->second.second = true;
    }
    if (declared.empty() && !properties && !additional && !patterns && shape.fewest == 0 && shape.most == unlimited) {
      return algebra_.everything.objects;
    }
    for (const auto& [name, own] : declared) shape.declared.push_back({std::string(name), own.first, own.second});
    return algebra_.just(std::move(shape));
  }

  /// Objects whose names are all among `allowed`.
  shapes<object_shape> named_from(const shapes<string_shape>& allowed) {
    language_ptr refused = language::everything();
    for (const auto& each : allowed) {
      language_ptr names = each->text;
      if (each->shortest > 0 || each->longest != unlimited) {
        const auto lengths = expression::repeated(expression::one_of(inverted({})), each->shortest, each->longest);
        names =
            language::both(names, cost_.within(max_pattern_bytes, [&] { return language::of(lengths, cost_); }), cost_);
      }
      refused = language::without(refused, names, cost_);
    }
    return algebra_.just(
        object_shape{.others = {{language::without(language::everything(), refused, cost_), algebra_.any}}});
  }

  /// Objects that have the property, or lack it.
  shapes<object_shape> with_property(std::string_view name, bool present) {
    object_shape shape = algebra_.any_object();
    shape.declared = {{std::string(name), present ? algebra_.any : algebra_.none, present}};
    return algebra_.just(std::move(shape));
  }

  static std::span<const boost::json::value> listed(const boost::json::value* list) {
    return list ? std::span(list->get_array().data(), list->get_array().size()) : std::span<const boost::json::value>();
  }

 private:
  node* node_or_any(const boost::json::value* schema) { return schema ? algebra_.node_of({schema}) : algebra_.any; }

  value_set of_constant(const boost::json::value& constant) {
    if (constant.is_number()) {
      number_shape point{to_decimal(constant), to_decimal(constant)};
      if (point.low % decimal_one() == 0) point.divide_by(decimal_one());
      return {.numbers = algebra_.just(std::move(point))};
    }
    if (constant.is_array()) {
      array_shape shape{.rest = algebra_.none, .fewest = std::ssize(constant.get_array())};
      for (const auto& each : constant.get_array()) shape.prefix.push_back(algebra_.node_of({&each, true}));
      return {.arrays = algebra_.just(std::move(shape))};
    }
    // The count keeps other names out. Unlike a ban on them, it can be negated.
    object_shape shape = algebra_.any_object();
    shape.most = std::ssize(constant.get_object());
    for (const auto& [name, value] : constant.get_object()) {
      shape.declared.push_back({name, algebra_.node_of({&value, true}), true});
    }
    std::ranges::sort(shape.declared, {}, &object_shape::property::name);
    return {.objects = algebra_.just(std::move(shape))};
  }

  /// The names that match some pattern, split by which they match.
  std::vector<object_shape::family> families(const boost::json::object& patterns) {
    std::vector<object_shape::family> all;
    for (const auto& [pattern, schema] : patterns) {
      const object_shape::family next{matching(pattern), algebra_.node_of({&schema})};
      language_ptr fresh = next.names;
      for (const object_shape::family& old : std::exchange(all, {})) {
        all.push_back({language::both(old.names, next.names, cost_), algebra_.both(old.value, next.value)});
        all.push_back({language::without(old.names, next.names, cost_), old.value});
        fresh = language::without(fresh, old.names, cost_);
      }
      all.push_back({fresh, next.value});
      std::erase_if(all, [](const object_shape::family& each) { return !each.names; });
    }
    return all;
  }

  value_algebra& algebra_;
  budget& cost_;
  shapes<number_shape> integers_;
  std::map<std::string_view, language_ptr> patterns_;
};

}  // namespace moraine::detail::grammar
