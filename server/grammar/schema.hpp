// Reduces a JSON Schema to alternatives without references or combinators, and says what cannot be enforced.
#pragma once

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/rules.hpp"
#include "moraine/chat/tool_signature.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server::ebnf {

/// What all the schemas of one request may cost together.
struct schema_budget {
  static constexpr std::size_t max_bytes = 4 << 20;  ///< Read, counting a part each time that it is used.
  static constexpr long max_repeats = 1024;          ///< Of characters: each costs a pass over the vocabulary.

  std::size_t bytes = 0;
  long repeats = 0;
};

/// One way to match a schema. Its keywords have values of the right kinds.
struct shape {
  unsigned types = detail::json_types::any;
  boost::json::object keywords{};

  const boost::json::value* find(std::string_view name) const { return keywords.if_contains(name); }
  double number(std::string_view name, double otherwise) const {
    return find(name) ? find(name)->to_number<double>() : otherwise;
  }
};

class schema_reader {
 public:
  using shapes = std::vector<shape>;
  using types = detail::json_types;
  static constexpr int max_depth = 64;
  static constexpr std::size_t max_shapes = 256;

  /// `field` is where the request has the schema.
  schema_reader(const boost::json::value& root, bool strict, std::string field, schema_budget& budget)
      : root_(root), strict_(strict), field_(std::move(field)), budget_(budget) {}

  /// Refuses a strict schema. In any other the keyword is passed over.
  void cannot(std::string_view keyword, std::string_view when = {}) const {
    if (!strict_) return;
    throw bad_request(field_, detail::message(detail::quote(keyword), when.empty() ? "" : " ", when,
                                              " cannot be enforced, so a strict schema may not have it"));
  }

  schema_budget& budget() const { return budget_; }

  std::string charged_text(const boost::json::value& part) const {
    std::string text = boost::json::serialize(part);
    budget_.bytes += text.size() + 16;
    if (budget_.bytes > schema_budget::max_bytes) {
      throw grammar_too_large(detail::message("expanded, it exceeds ", schema_budget::max_bytes >> 20, " MiB"));
    }
    return text;
  }

  shapes read(const boost::json::value& schema, int depth = 0) const {
    if (schema == false) return {};
    if (!schema.is_object()) {
      if (!schema.is_bool()) cannot("schema", "that is neither an object nor a boolean");
      return {shape{}};
    }
    if (depth > max_depth) throw grammar_too_large(detail::message("references nest more than ", max_depth, " deep"));
    charged_text(schema);
    shapes all{own_shape(schema.get_object())};
    for (const auto& [name, value] : schema.get_object()) {
      if (name == "$ref") {
        const auto* target = detail::follow_reference(root_, value);
        if (!target) cannot(name, "to anything but a part of the same schema");
        if (target) all = both(all, read(*target, depth + 1));
      } else if (name != "allOf" && name != "anyOf" && name != "oneOf") {
        continue;
      } else if (!value.is_array()) {
        cannot(name, "that is not an array");
      } else if (name == "allOf") {
        for (const auto& part : value.get_array()) all = both(all, read(part, depth + 1));
      } else {
        all = read_choice(all, value.get_array(), name == "oneOf", depth + 1);
      }
    }
    return all;
  }

  /// Values that match one of each.
  shapes both(const shapes& left, const shapes& right) const {
    check_count(left.size() * right.size());
    shapes merged;
    for (const shape& first : left) {
      for (const shape& second : right) {
        if ((first.types & second.types) != 0) merged.push_back(merge(first, second));
      }
    }
    return merged;
  }

  /// The types that a keyword restricts. None for an annotation.
  static unsigned subject_of(std::string_view name) {
    const keyword* known = find_keyword(name);
    return known ? known->subject : 0;
  }

 private:
  static constexpr unsigned numbers = types::integer | types::fraction;
  static constexpr unsigned schemas = types::object | types::boolean;

  struct keyword {
    std::string_view name;
    unsigned subject;
    unsigned value;  // None if it is never enforced.
  };

  static const keyword* find_keyword(std::string_view name) {
    static constexpr auto known = std::to_array<keyword>({
        {"enum", types::any, types::array},
        {"minimum", numbers, numbers},
        {"maximum", numbers, numbers},
        {"exclusiveMinimum", numbers, numbers},
        {"exclusiveMaximum", numbers, numbers},
        {"multipleOf", numbers, types::integer},
        {"minLength", types::string, types::integer},
        {"maxLength", types::string, types::integer},
        {"pattern", types::string, types::string},
        {"format", types::string, types::string},
        {"items", types::array, schemas},
        {"prefixItems", types::array, types::array},
        {"minItems", types::array, types::integer},
        {"maxItems", types::array, types::integer},
        {"properties", types::object, types::object},
        {"required", types::object, types::array},
        {"additionalProperties", types::object, schemas},
        {"minProperties", types::object, types::integer},
        {"maxProperties", types::object, types::integer},
        {"uniqueItems", types::array, 0},
        {"contains", types::array, 0},
        {"unevaluatedItems", types::array, 0},
        {"patternProperties", types::object, 0},
        {"propertyNames", types::object, 0},
        {"unevaluatedProperties", types::object, 0},
        {"dependencies", types::object, 0},
        {"dependentRequired", types::object, 0},
        {"dependentSchemas", types::object, 0},
        {"not", types::any, 0},
        {"if", types::any, 0},
        {"$dynamicRef", types::any, 0},
        {"$recursiveRef", types::any, 0},
    });
    const auto* found = std::ranges::find(known, name, &keyword::name);
    return found == known.end() ? nullptr : found;
  }

  static void check_count(std::size_t count) {
    if (count > max_shapes) throw grammar_too_large(detail::message("a value has over ", max_shapes, " alternatives"));
  }

  static bool says_nothing(std::string_view name, const boost::json::value& value) {
    return (name == "uniqueItems" && value == false) ||
           (name == "propertyNames" && value == boost::json::object{{"type", "string"}});
  }

  unsigned read_types(const boost::json::value& names) const {
    unsigned all = 0;
    for (const auto& name : names.is_array() ? names.get_array() : boost::json::array(1, names)) {
      const unsigned named = name.is_string() ? types::named(name.get_string()).bits : 0;
      if (named == 0) cannot("type", "with an unknown name");
      all |= named == 0 ? types::any : named;
    }
    return all;
  }

  shape own_shape(const boost::json::object& schema) const {
    shape own;
    if (const auto* names = schema.if_contains("type")) own.types = read_types(*names);
    for (const auto& [name, value] : schema) {
      const keyword* known = find_keyword(name);
      if (!known || (known->subject & own.types) == 0 || says_nothing(name, value)) continue;
      if ((types::of(value).bits & known->value) != 0) {
        own.keywords[name] = value;
      } else {
        cannot(name, known->value == 0 ? "" : "with this value");
      }
    }
    const auto* constant = schema.if_contains("const");
    return constant ? merge(own, {.keywords = {{"enum", boost::json::array(1, *constant)}}}) : own;
  }

  shapes read_choice(const shapes& outer, const boost::json::array& parts, bool exclusive, int depth) const {
    shapes all;
    for (const auto& part : parts) {
      const auto earlier = static_cast<std::ptrdiff_t>(all.size());
      for (shape& next : both(outer, read(part, depth))) {
        const auto apart = [&](const shape& other) { return disjoint(other, next, depth); };
        if (exclusive && strict_ && !std::all_of(all.begin(), all.begin() + earlier, apart)) {
          cannot("oneOf", "whose parts differ neither in type nor in a required constant");
        }
        all.push_back(std::move(next));
      }
      check_count(all.size());
    }
    return all;
  }

  /// Unlike `==`, takes 1 and 1.0 for the same.
  static bool listed(const boost::json::value& list, const boost::json::value& value) {
    return std::ranges::any_of(list.get_array(), [&](const boost::json::value& each) {
      return each.is_number() && value.is_number() ? each.to_number<double>() == value.to_number<double>()
                                                   : each == value;
    });
  }

  /// Comparing two lists takes their product in steps.
  void charge_pair(const boost::json::value& left, const boost::json::value& right) const {
    budget_.bytes += left.get_array().size() * right.get_array().size() / 16;
    charged_text(left);
  }

  static unsigned possible_types(const shape& some) {
    if (!some.find("enum")) return some.types;
    unsigned found = 0;
    for (const auto& value : some.find("enum")->get_array()) found |= types::of(value).bits;
    return found & some.types;
  }

  bool disjoint(const shape& left, const shape& right, int depth, bool look_inside = true) const {
    const unsigned common = possible_types(left) & possible_types(right);
    if (common == 0) return true;
    if (left.find("enum") && right.find("enum")) {
      charge_pair(*left.find("enum"), *right.find("enum"));
      return std::ranges::none_of(left.find("enum")->get_array(),
                                  [&](const auto& value) { return listed(*right.find("enum"), value); });
    }
    if (common != types::object || !look_inside || !left.find("required")) return false;
    if (!left.find("properties") || !right.find("properties")) return false;
    return std::ranges::any_of(left.find("required")->get_array(), [&](const boost::json::value& name) {
      if (!name.is_string()) return false;
      const auto* first = left.find("properties")->get_object().if_contains(name.get_string());
      const auto* second = right.find("properties")->get_object().if_contains(name.get_string());
      if (!first || !second || depth > max_depth / 2) return false;
      const shapes ours = read(*first, max_depth / 2);
      const shapes theirs = read(*second, max_depth / 2);
      return ours.size() == 1 && theirs.size() == 1 && disjoint(ours[0], theirs[0], depth, false);
    });
  }

  static boost::json::value all_of(const boost::json::value& left, const boost::json::value& right) {
    if (left == true || left == right) return right;
    return right == true ? left : boost::json::object{{"allOf", boost::json::array{left, right}}};
  }

  static boost::json::value property_of(const shape& owner, std::string_view name) {
    const auto* own = owner.find("properties") ? owner.find("properties")->get_object().if_contains(name) : nullptr;
    if (!own) own = owner.find("additionalProperties");
    return own ? *own : boost::json::value(true);
  }

  shape merge(const shape& left, const shape& right) const {
    shape merged{left.types & right.types, left.keywords};
    if (!left.keywords.empty() && !right.keywords.empty()) charged_text(left.keywords);
    if ((left.find("prefixItems") && right.find("items")) || (left.find("items") && right.find("prefixItems"))) {
      cannot("prefixItems", "apart from its \"items\"");
    }
    for (const auto& [name, value] : right.keywords) {
      const auto [kept, added] = merged.keywords.emplace(name, value);
      if (!added && name != "properties" && kept->value() != value) merge_keyword(name, kept->value(), value);
    }
    if (left.keywords.empty() || right.keywords.empty()) return merged;
    for (const shape* side : {&left, &right}) {
      if (!side->find("properties")) continue;
      for (const auto& entry : side->find("properties")->get_object()) {
        auto& kept = merged.keywords["properties"].get_object()[entry.key()];
        kept = all_of(property_of(left, entry.key()), property_of(right, entry.key()));
        charged_text(kept);
      }
    }
    return merged;
  }

  void merge_keyword(std::string_view name, boost::json::value& kept, const boost::json::value& other) const {
    if (name == "required") {
      kept.get_array().insert(kept.get_array().end(), other.get_array().begin(), other.get_array().end());
    } else if (name == "enum") {
      charge_pair(kept, other);
      auto& values = kept.get_array();
      values.erase(std::remove_if(values.begin(), values.end(), [&](const auto& each) { return !listed(other, each); }),
                   values.end());
    } else if (name == "items" || name == "additionalProperties") {
      kept = all_of(kept, other);
    } else if (kept.is_number() && name != "multipleOf") {
      const bool is_least = name.starts_with("min") || name == "exclusiveMinimum";
      if ((other.to_number<double>() > kept.to_number<double>()) == is_least) kept = other;
    } else {
      cannot(name, "twice for one value");
    }
  }

  const boost::json::value& root_;
  bool strict_;
  std::string field_;
  schema_budget& budget_;
};

}  // namespace moraine::server::ebnf
