// All that one answer may be: a format, calls of some tools, or free text that may lead to those.
#pragma once

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/chat/call_frame.hpp"
#include "moraine/grammar/grammar.hpp"
#include "moraine/grammar/match/container.hpp"
#include "moraine/grammar/schema/reader.hpp"
#include "moraine/grammar/text/gbnf.hpp"
#include "moraine/text/blanks.hpp"

namespace moraine::detail::grammar {

/// What bare text may not have: the end of a value, even if a model leaves out the blanks before it.
inline std::string_view value_ending(const parameter_frame& parameters) {
  return parameters.after_value.substr(leading_blanks(parameters.after_value));
}

/// Keeps no reference to the rules or the tools.
class answer_plan {
 public:
  struct tool {
    std::string head;  ///< All that comes before the arguments.
    container_ptr arguments;
    tool_signature signature;
  };

  /// Throws `bad_request` or `queue_full`.
  answer_plan(const answer_rules& wanted, const boost::json::array& offered, call_frame syntax,
              std::shared_ptr<std::atomic<std::size_t>> shared_cost)
      : frame(std::move(syntax)),
        free_text(!wanted.format && !wanted.call_required),
        parallel_calls(wanted.parallel_calls && !frame.messages),
        field(wanted.strict_tools.empty() ? wanted.choice_field : wanted.strict_tools.begin()->second),
        cost_(std::move(shared_cost)) {
    prose_ends = frame.openers;
    if (frame.messages) prose_ends.push_back(frame.messages->end);
    try {
      if (wanted.format && !wanted.call_required) {
        field = std::visit([](const auto& format) { return format.field; }, *wanted.format);
        std::visit([&](const auto& format) { read(format); }, *wanted.format);
      }
      read_tools(wanted, offered);
    } catch (const unenforceable& fault) {
      throw bad_request(field, message("cannot be followed: ", fault.what()));
    }
  }

  call_frame frame;
  std::vector<std::string_view> prose_ends;  ///< What free text is watched for.
  bool free_text;
  bool parallel_calls;
  std::string field;  ///< To blame while the answer is written.

  // At most one of these three.
  container_ptr json;
  std::optional<string_shape> text;
  std::optional<network> rules;

  std::vector<tool> tools;  ///< Sorted by their heads.

 private:
  void read(const json_format& format) {
    const node& values =
        readers_.emplace_back(format.schema, schema_policy{format.field, format.strict}, cost_).finish();
    if (values.height > schema_reader::max_height) throw bad_request(field, "no value matches this schema");
    json = container::around(values, schema_reader::max_height);
  }

  void read(const regex_format& format) { spell(regex_parser::whole(format.pattern, cost_)); }
  void read(const gbnf_format& format) { rules.emplace(gbnf_parser::parse(format.grammar, cost_), cost_); }

  void read(const choice_format& format) {
    spell(language::of(std::vector<std::string_view>(format.choices.begin(), format.choices.end()), cost_));
  }

  void spell(language_ptr allowed) {
    if (!allowed) throw bad_request(field, "allows no text");
    text = string_shape{std::move(allowed)};
  }

  void read_tools(const answer_rules& wanted, const boost::json::array& offered) {
    std::vector<tool_signature> signatures = signatures_of(offered);
    if (wanted.allowed_tools) {
      std::set<std::string_view> unmet(wanted.allowed_tools->begin(), wanted.allowed_tools->end());
      std::erase_if(signatures, [&](const tool_signature& each) { return unmet.erase(each.name) == 0; });
      if (!unmet.empty()) {
        throw bad_request(wanted.choice_field, "names " + quote(*unmet.begin()) + ", which is not among the tools");
      }
    }
    if (signatures.empty() && wanted.call_required) throw bad_request(wanted.choice_field, "leaves no tool to call");

    // Strict tools go first, so that the others cannot leave them without memory.
    std::ranges::stable_partition(signatures,
                                  [&](const auto& each) { return wanted.strict_tools.contains(each.name); });
    for (tool_signature& each : signatures) {
      const auto strict = wanted.strict_tools.find(each.name);
      const auto* schema = offered[each.index].at("function").get_object().if_contains("parameters");
      if (const auto other = wanted.schemas.find(each.name); other != wanted.schemas.end()) schema = &other->second;
      container_ptr arguments = read_arguments(
          schema, each,
          strict == wanted.strict_tools.end() ? schema_policy{"tools", false, false} : schema_policy{strict->second});
      std::string name = boost::json::serialize(boost::json::string_view(each.name));
      name = frame.escapes_name() ? name.substr(1, name.size() - 2) : each.name;
      // No head may be the start of another, and such arguments follow the name at once.
      const char* brace = frame.string_mark.empty() ? "" : "{";
      tools.push_back(
          {message(frame.before_name, name, frame.after_name, brace), std::move(arguments), std::move(each)});
    }
    std::ranges::sort(tools, {}, &tool::head);
  }

  container_ptr read_arguments(const boost::json::value* schema, const tool_signature& signature,
                               const schema_policy& policy) {
    static const boost::json::value no_parameters{{"additionalProperties", false}};
    static const boost::json::value anything = true;
    const int room = static_cast<int>(argument_limits.max_depth);
    try {
      cost_.spend(reader_bytes);
      const auto& source = schema && !schema->is_null() ? *schema : no_parameters;
      const node& values = readers_.emplace_back(source, policy, cost_).finish(readable(signature));
      if (values.height <= room) return container::around(values, room);
      if (policy.strict) throw bad_request(policy.field, "no value that can be written matches this schema");
    } catch (const unenforceable&) {
      if (policy.strict) throw;
    }
    if (!any_arguments_) {
      any_arguments_ = container::around(readers_.emplace_back(anything, policy, spare_).finish(readable({})), room);
    }
    return any_arguments_;
  }

  /// The schema of the arguments that the parser of calls would read as they were meant.
  boost::json::value readable(const tool_signature& signature) const {
    boost::json::object schema{{"type", "object"}};
    if (!frame.parameters) return schema;
    const auto ends_key = [&](unsigned char byte) {
      return byte < ' ' || frame.parameters->after_key.starts_with(static_cast<char>(byte));
    };
    boost::json::object properties;
    for (const auto& [name, types] : signature.parameters) {
      properties[name] = std::ranges::any_of(name, ends_key) ? boost::json::value(false) : bare_values(types);
    }
    if (!properties.empty()) schema["properties"] = std::move(properties);
    if (signature.others.bits != json_types::any) schema["additionalProperties"] = bare_values(signature.others);
    return schema;
  }

  /// Bare text is a string unless it spells another of the `types`.
  static boost::json::value bare_values(json_types types) {
    boost::json::array names{"string"};
    for (const char* name : {"null", "boolean", "integer", "array", "object"}) {
      if (types.has(json_types::named(name).bits)) names.emplace_back(name);
    }
    if (types.has(json_types::fraction)) names.emplace_back("number");
    std::string others;
    if (types.has(json_types::null)) others += "|null";
    if (types.has(json_types::boolean)) others += "|true|false";
    if (types.has(json_types::integer)) others += R"(|-?(0|[1-9]\d*))";
    if (types.has(json_types::fraction)) others += R"(|-?(0|[1-9]\d*)\.\d*[1-9])";
    boost::json::object schema{{"type", std::move(names)}};
    if (types.has(json_types::string) && !others.empty()) {
      schema["not"] = {{"type", "string"}, {"pattern", "^(" + others.substr(1) + ")$"}};
    }
    return schema;
  }

  static constexpr std::size_t reader_bytes = 4 << 10;

  budget cost_;
  budget spare_;  // For when `cost_` is used up.
  std::deque<schema_reader> readers_;
  container_ptr any_arguments_;
};

}  // namespace moraine::detail::grammar
