// The keywords of one schema object, and the values that JSON Schema lets each have.
#pragma once

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "moraine/chat/tool_signature.hpp"
#include "moraine/grammar/text/expression.hpp"

namespace moraine::detail::grammar {

/// A keyword with a value that it may not have is as if absent, and so is one that is null.
class keywords {
 public:
  explicit keywords(const boost::json::object& schema) : schema_(schema) {}

  const boost::json::value* find(std::string_view name) const {
    const boost::json::value* found = schema_.if_contains(name);
    return found && (name == "const" || (!found->is_null() && !fault_of(name, *found))) ? found : nullptr;
  }

  std::int64_t count(std::string_view name, std::int64_t otherwise) const {
    const boost::json::value* found = find(name);
    return found ? static_cast<std::int64_t>(std::min<double>(found->to_number<double>(), unlimited)) : otherwise;
  }

  bool is_true(std::string_view name) const { return find(name) && *find(name) == true; }

  /// Why this is no schema, if it is none.
  std::optional<std::string> mistake() const {
    for (const auto& [name, value] : schema_) {
      const char* wanted = value.is_null() ? nullptr : fault_of(name, value);
      if (!wanted) continue;
      const std::string shown = value.is_string() ? quote(value.get_string()) : boost::json::serialize(value);
      return message(quote(name), " must be ", wanted, value.is_structured() ? "" : ", not " + shown);
    }
    return std::nullopt;
  }

  unsigned types() const {
    const boost::json::value* names = find("type");
    if (!names) return json_types::any;
    unsigned all = is_true("nullable") ? unsigned{json_types::null} : 0;  // OpenAPI's.
    if (names->is_string()) return all | type_of(*names);
    for (const auto& name : names->get_array()) all |= type_of(name);
    return all;
  }

 private:
  using value = boost::json::value;

  static unsigned type_of(const value& name) {
    return name.is_string() ? json_types::named(name.get_string()).bits : 0;
  }
  static bool is_schema(const value& some) { return some.is_object() || some.is_bool(); }
  static bool is_names(const value& some) {
    return some.is_array() && std::ranges::all_of(some.get_array(), &value::is_string);
  }
  static bool is_schemas(const value& some) {
    return some.is_array() && std::ranges::all_of(some.get_array(), is_schema);
  }

  template <class Test>
  static bool is_map(const value& some, Test test) {
    return some.is_object() &&
           std::ranges::all_of(some.get_object(), test, [](const auto& each) -> auto& { return each.value(); });
  }

  /// What the keyword must be, or null if it is. The forms of drafts 4 to 7 pass too.
  static const char* fault_of(std::string_view name, const value& given) {
    const auto among = [&](auto... names) { return ((name == names) || ...); };
    const auto unless = [](bool sound, const char* wanted) { return sound ? nullptr : wanted; };
    if (among("type")) {
      return unless(given.is_array() ? std::ranges::all_of(given.get_array(), type_of) : type_of(given) != 0,
                    "null, boolean, integer, number, string, array, object or a list of those");
    }
    if (among("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")) {
      return unless(json_types::of(given).bits == json_types::integer && given.to_number<double>() >= 0, "a count");
    }
    if (among("minimum", "maximum")) return unless(given.is_number(), "a number");
    if (among("exclusiveMinimum", "exclusiveMaximum")) return unless(given.is_number() || given.is_bool(), "a number");
    if (among("multipleOf")) return unless(given.is_number() && given.to_number<double>() > 0, "above zero");
    if (among("pattern", "format", "$ref")) return unless(given.is_string(), "a string");
    if (among("uniqueItems")) return unless(given.is_bool(), "true or false");
    if (among("enum")) return unless(given.is_array(), "a list");
    if (among("required")) return unless(is_names(given), "a list of names");
    if (among("allOf", "anyOf", "oneOf", "prefixItems")) return unless(is_schemas(given), "a list of schemas");
    if (among("items")) return unless(is_schema(given) || is_schemas(given), "a schema");
    if (among("additionalProperties", "additionalItems", "propertyNames", "contains", "not", "if", "then", "else")) {
      return unless(is_schema(given), "a schema");
    }
    if (among("properties", "patternProperties", "dependentSchemas")) {
      return unless(is_map(given, is_schema), "an object of schemas");
    }
    if (among("dependentRequired")) return unless(is_map(given, is_names), "an object of lists of names");
    if (among("dependencies")) {
      return unless(is_map(given, [](const value& each) { return is_names(each) || is_schema(each); }),
                    "an object of schemas or lists of names");
    }
    return nullptr;
  }

  const boost::json::object& schema_;
};

}  // namespace moraine::detail::grammar
