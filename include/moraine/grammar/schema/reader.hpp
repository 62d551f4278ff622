// Reads a JSON Schema into sets of values.
#pragma once

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "moraine/grammar/schema/assertions.hpp"
#include "moraine/grammar/schema/formats.hpp"

namespace moraine::detail::grammar {

struct schema_policy {
  std::string field;        ///< For errors.
  bool strict = true;       ///< What cannot be enforced is refused, and not passed over.
  bool checks_form = true;  ///< Likewise for what is no schema.
};

/// Each keyword narrows a set of values, so to pass one over only ever allows more. Throws `bad_request`.
/// The schema must live until `finish` returns, and the reader as long as its nodes are used.
class schema_reader {
 public:
  static constexpr std::size_t max_references = 64;  ///< And combinators, within one another, for one value.
  static constexpr int max_height = 128;

  schema_reader(const boost::json::value& root, schema_policy policy, budget& cost)
      : root_(root),
        policy_(std::move(policy)),
        cost_(cost),
        algebra_(cost, [this](node& some) { return peek(some); }) {}

  /// The values of the schema that also match `also`, with the height of each node that they reach.
  const node& finish(boost::json::value also = true) {
    also_ = std::move(also);
    node& top = algebra_.nodes.emplace_back(std::vector<condition>{{&also_}, {&root_}});
    std::vector<node*> reached{&top};
    std::set<const void*> seen{&top};
    std::vector<array_shape*> arrays;
    std::vector<object_shape*> objects;
    const auto reach = [&](node* next) {
      if (seen.insert(next).second) reached.push_back(next);
    };
    for (std::size_t i = 0; i < reached.size(); ++i) {
      const value_set& values = settle(*reached[i]);
      for (const auto& shape : values.arrays) {
        if (!seen.insert(shape.get()).second) continue;
        arrays.push_back(shape.get());
        std::ranges::for_each(shape->prefix, reach);
        reach(shape->rest);
      }
      for (const auto& shape : values.objects) {
        if (!seen.insert(shape.get()).second) continue;
        objects.push_back(shape.get());
        std::ranges::for_each(shape->declared, reach, &object_shape::property::value);
        std::ranges::for_each(shape->others, reach, &object_shape::family::value);
      }
    }
    for (array_shape* each : arrays) keep_items_apart(*each);
    measure(std::move(reached), std::move(arrays), std::move(objects));
    read_.clear();
    return top;
  }

 private:
  using set_ptr = std::shared_ptr<const value_set>;
  static constexpr std::size_t max_exclusion_bytes = 32 << 20;

  /// A schema is needed while it is being read, or too many are being read.
  struct entangled {};

  /// From the ground up. What is left over has no finite value.
  static void measure(std::vector<node*> nodes, std::vector<array_shape*> arrays, std::vector<object_shape*> objects) {
    for (int height = 0; height <= max_height; ++height) {
      const auto is_known = [](const auto& shape) { return shape->height != no_height; };
      const auto learned = std::erase_if(nodes, [&](node* each) {
        const value_set& values = *each->values;
        if (values.has_scalars() || std::ranges::any_of(values.arrays, is_known) ||
            std::ranges::any_of(values.objects, is_known)) {
          each->height = height;
        }
        return is_known(each);
      });
      const auto fits = [&](auto* shape) {
        if (shape->fits(height)) shape->height = height + 1;
        return is_known(shape);
      };
      if (learned + std::erase_if(arrays, fits) + std::erase_if(objects, fits) == 0) return;
    }
  }

  /// This waits until all that restricts the items is known.
  void keep_items_apart(array_shape& shape) try {
    if (!shape.unique || shape.most <= 1) return;
    const value_set& items = *shape.rest->values;
    if (!shape.prefix.empty() || items.words != 0 || !items.numbers.empty() || !items.arrays.empty() ||
        !items.objects.empty()) {
      throw unenforceable("it is supported only for lists of strings");
    }
    const auto names = assertions_.named_from(items.strings).at(0);
    if (names->others.empty()) return;
    names->others[0].value = shape.rest;
    shape.most = std::min(shape.most, (*names->others[0].names)[0].endings);
    shape.names = names;
  } catch (const unenforceable& limit) {
    pass_over("uniqueItems", limit.what());
  }

  void pass_over(std::string_view keyword, std::string_view reason) const {
    if (!policy_.strict) return;
    throw bad_request(policy_.field,
                      message(quote(keyword), " cannot be enforced, as a strict schema needs: ", reason));
  }

  void is_no_schema(std::string_view reason) const {
    if (policy_.checks_form) throw bad_request(policy_.field, message("is not a JSON Schema: ", reason));
  }

  /// `narrow` changes `values` only if it succeeds.
  template <class Narrow>
  void attempt(value_set& values, std::string_view keyword, Narrow narrow) {
    try {
      narrow();
    } catch (const unenforceable& limit) {
      pass_over(keyword, limit.what());
      values.exact = false;
    }
  }

  const value_set& settle(node& some) {
    if (!some.values) some.values = evaluate(some);
    return *some.values;
  }

  const value_set* peek(node& some) {
    if (entangled_.contains(&some)) return nullptr;
    const bool was_peeking = std::exchange(peeking_, true);
    try {
      settle(some);
    } catch (const entangled&) {
      entangled_.insert(&some);
    }
    peeking_ = was_peeking;
    return some.values.get();
  }

  set_ptr evaluate(const node& some) {
    if (some.conditions.size() == 1 && !some.conditions[0].negated) return read(some.conditions[0]);
    value_set values = algebra_.everything;
    for (const bool negated : {false, true}) {  // The fewer values there are, the easier it is to take some away.
      for (const condition& each : some.conditions) {
        if (each.negated != negated) continue;
        const set_ptr other = read(each);
        attempt(values, negated ? "not" : "allOf",
                [&] { values = negated ? algebra_.without(values, *other) : algebra_.both(values, *other); });
      }
    }
    return std::make_shared<value_set>(std::move(values));
  }

  set_ptr read(condition wanted) {
    const boost::json::value& source = *wanted.source;
    if (!wanted.constant && !source.is_object()) {
      if (!source.is_bool()) is_no_schema("a schema is an object, true or false");
      return (source == false ? algebra_.none : algebra_.any)->values;
    }
    wanted.negated = false;
    if (const auto found = read_.find(wanted); found != read_.end()) return found->second;
    value_set values = algebra_.everything;
    if (wanted.constant) {
      attempt(values, "const", [&] { values = assertions_.of_constants({&source, 1}); });
    } else {
      values = read_object(source.get_object());
    }
    return read_[wanted] = std::make_shared<value_set>(std::move(values));
  }

  value_set read_object(const boost::json::object& source) {
    if (open_.size() >= max_references || std::ranges::find(open_, &source) != open_.end()) {
      if (peeking_) throw entangled{};
      throw unenforceable(message("references go in a circle, or nest more than ", max_references, " deep"));
    }
    struct closer {
      std::vector<const boost::json::object*>& open;
      ~closer() { open.pop_back(); }
    };
    open_.push_back(&source);
    const closer close{open_};

    const keywords schema(source);
    const auto mistake = schema.mistake();
    if (mistake) is_no_schema(*mistake);
    value_set values = assertions_.of_types({schema.types()});
    values.exact = !mistake;
    bool affordable = false;
    attempt(values, "schema", [&] {
      cost_.spend(3 * sizeof(value_set));
      affordable = true;
    });
    if (!affordable) return values;
    apply_assertions(schema, values);
    apply_combinators(schema, values);
    refuse_the_rest(schema, values);
    return values;
  }

  void apply_assertions(const keywords& schema, value_set& values) {
    const auto narrow = [&](auto& own, std::string_view keyword, auto make) {
      if (!own.empty()) attempt(values, keyword, [&] { own = algebra_.both(own, make()); });
    };
    const auto given = [&](std::string_view keyword, auto use) {
      if (const auto* value = schema.find(keyword)) attempt(values, keyword, [&] { use(*value); });
    };
    const auto spelled = [&](language_ptr text) {
      values.strings = algebra_.both(values.strings, algebra_.just(string_shape{std::move(text)}));
    };
    given("const", [&](const auto& only) { values = algebra_.both(values, assertions_.of_constants({&only, 1})); });
    given("enum", [&](const auto& list) {
      values = algebra_.both(values, assertions_.of_constants(assertions::listed(&list)));
    });
    narrow(values.numbers, "minimum", [&] { return assertions_.numbers(schema); });
    if (!values.strings.empty()) {
      given("format", [&](const auto& name) { spelled(language_of_format(name.get_string())); });
      given("pattern", [&](const auto& pattern) { spelled(assertions_.matching(pattern.get_string())); });
    }
    narrow(values.strings, "minLength", [&] { return assertions_.lengths(schema); });
    narrow(values.arrays, "items", [&] { return assertions_.arrays(schema); });
    narrow(values.objects, schema.find("patternProperties") ? "patternProperties" : "properties",
           [&] { return assertions_.objects(schema); });
    if (values.objects.empty()) return;
    given("propertyNames", [&](const auto& names) {
      const set_ptr allowed = read({&names});
      values.objects = algebra_.both(values.objects, assertions_.named_from(allowed->strings));
      values.exact &= allowed->exact;
    });
  }

  void apply_combinators(const keywords& schema, value_set& values) {
    const auto given = [&](std::string_view keyword, auto narrowed) {
      if (const auto* value = schema.find(keyword)) attempt(values, keyword, [&] { values = narrowed(*value); });
    };
    const auto with = [&](const value_set& some, const boost::json::value* part) {
      return part ? algebra_.both(some, *read({part})) : some;
    };
    const auto each_of = [&](const boost::json::value& list) {
      std::vector<value_set> parts;
      for (const auto& part : list.get_array()) {
        cost_.spend(sizeof(value_set));
        parts.push_back(with(values, &part));
      }
      return parts;
    };
    given("$ref", [&](const auto& reference) {
      const auto* target = follow_reference(root_, reference);
      if (!target) throw unenforceable(quote(reference.get_string()) + " points to no part of the same schema");
      return with(values, target);
    });
    for (const auto& part : assertions::listed(schema.find("allOf"))) {
      bool applied = false;
      attempt(values, "allOf", [&] {
        cost_.spend(16);
        applied = true;
        values = with(values, &part);
      });
      if (!applied) break;
    }
    given("anyOf", [&](const auto& list) { return algebra_.either(each_of(list)); });
    given("oneOf", [&](const auto& list) { return exactly_one(each_of(list), list.get_array()); });
    given("not", [&](const auto& part) { return algebra_.without(values, *read({&part})); });
    if (schema.find("then") || schema.find("else")) {
      given("if", [&](const auto& test) {
        return algebra_.either({with(with(values, &test), schema.find("then")),
                                algebra_.without(with(values, schema.find("else")), *read({&test}))});
      });
    }
    for (const char* keyword : {"dependentRequired", "dependentSchemas", "dependencies"}) {
      given(keyword, [&](const auto& map) { return with_dependencies(values, map.get_object()); });
    }
  }

  /// A long list of options has a constant in each part. Two that differ need not be compared.
  value_set exactly_one(std::vector<value_set> parts, const boost::json::array& sources) {
    std::set<std::string> constants;
    for (const auto& source : sources) {
      const auto* only = source.is_object() ? source.get_object().if_contains("const") : nullptr;
      if (only && (only->is_string() || only->is_int64())) constants.insert(boost::json::serialize(*only));
    }
    value_set some = algebra_.either(parts);
    if (constants.size() == parts.size()) return some;
    attempt(some, "oneOf", [&] {
      cost_.within(max_exclusion_bytes, [&] {
        for (std::size_t i = 0; i < parts.size(); ++i) {
          cost_.spend(32 * parts.size());
          for (std::size_t j = 0; j < parts.size(); ++j) {
            if (i != j) parts[i] = algebra_.without(std::move(parts[i]), *read({&sources[j]}));
          }
        }
        some = algebra_.either(parts);
      });
    });
    return some;
  }

  value_set with_dependencies(value_set values, const boost::json::object& map) {
    for (const auto& [name, needs] : map) {
      value_set present{.objects = algebra_.both(values.objects, assertions_.with_property(name, true))};
      if (!needs.is_array()) present = algebra_.both(present, *read({&needs}));
      for (const auto& other : assertions::listed(needs.is_array() ? &needs : nullptr)) {
        present.objects = algebra_.both(present.objects, assertions_.with_property(other.get_string(), true));
      }
      values.objects = algebra_.both(values.objects, assertions_.with_property(name, false));
      values = algebra_.either({values, present});
    }
    return values;
  }

  void refuse_the_rest(const keywords& schema, value_set& values) {
    const auto refuse = [&](std::string_view keyword, bool applies) {
      if (!applies || !schema.find(keyword)) return;
      pass_over(keyword, "it is not supported");
      values.exact = false;
    };
    refuse("contains", !values.arrays.empty());
    refuse("unevaluatedItems", !values.arrays.empty() && !schema.is_true("unevaluatedItems"));
    refuse("unevaluatedProperties", !values.objects.empty() && !schema.is_true("unevaluatedProperties"));
    refuse("$dynamicRef", true);
    refuse("$recursiveRef", true);
  }

  const boost::json::value& root_;
  boost::json::value also_;
  schema_policy policy_;
  budget& cost_;
  value_algebra algebra_;
  assertions assertions_{algebra_, cost_};
  std::map<condition, set_ptr> read_;
  std::vector<const boost::json::object*> open_;  // Being read, the innermost last.
  std::set<const node*> entangled_;
  bool peeking_ = false;
};

}  // namespace moraine::detail::grammar
