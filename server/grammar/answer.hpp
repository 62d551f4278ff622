// Writes the grammar of a whole answer: JSON, tool calls, or text that may lead to calls.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "grammar/grammar.hpp"
#include "grammar/values.hpp"
#include "moraine/chat/syntax/tagged/tags.hpp"

namespace moraine::server::ebnf {

class answer_grammar {
 public:
  /// `loose`: of a schema that is not strict, only the type `object` is enforced.
  answer_grammar(const answer_rules& wanted, call_form form, bool loose)
      : wanted_(wanted), form_(form), loose_(loose) {}

  /// Throws `bad_request` or `grammar_too_large`.
  std::string write(const boost::json::array& tools) {
    const phrase lead{R"([ \n]{0,2})"};
    const std::vector<phrase> calls = write_calls(tools);
    if (calls.empty() && wanted_.call_required) throw bad_request(wanted_.choice_field, "leaves no tool to call");

    const std::string openers[] = {phrase::quoted(detail::syntax::tagged::call_open),
                                   phrase::quoted(detail::syntax::tagged::list_open)};
    std::vector<phrase> answers;
    if (wanted_.format && !wanted_.call_required) answers.push_back(lead + write_format(*wanted_.format));
    if (calls.empty()) {
      if (answers.empty()) answers.push_back({"TagDispatch(excludes=(" + openers[0] + ", " + openers[1] + "))"});
    } else if (const phrase opened = after_opener(rules_.either(calls)); wanted_.format || wanted_.call_required) {
      answers.push_back(lead + phrase{openers[0]} + opened);
      if (form_ == call_form::json_list) answers.push_back(lead + phrase{openers[1]} + opened);
    } else {
      answers.push_back({detail::message("TagDispatch((", openers[0], ", ", opened.text, "), (", openers[1], ", ",
                                         opened.text, "), loop_after_dispatch=false)")});
    }
    return rules_.print(rules_.either(std::move(answers)));
  }

 private:
  static phrase text(std::string_view bytes) { return phrase::literal(bytes); }

  template <class Write>
  phrase write_schema(const boost::json::value& schema, bool strict, const std::string& field, Write write) {
    if (strict || !loose_) {
      value_writer writer(rules_, {schema, strict, field, budget_});
      phrase values = write(writer, schema);
      if (rules_.can_end(values)) return values;
      if (strict) throw bad_request(field, "no value that can be written matches this schema");
    }
    const boost::json::value any{{"type", "object"}};
    value_writer writer(rules_, {any, false, field, budget_});
    return write(writer, any);
  }

  phrase write_format(const json_format& format) {
    return write_schema(format.schema, format.strict, format.field,
                        [](value_writer& writer, const auto& schema) { return writer.json(schema); });
  }

  std::vector<phrase> write_calls(const boost::json::array& tools) {
    const auto signatures = detail::signatures_of(tools);
    const auto& allowed = wanted_.allowed_tools;
    for (const std::string& name : allowed.value_or(std::vector<std::string>())) {
      if (std::ranges::find(signatures, name, &detail::tool_signature::name) != signatures.end()) continue;
      throw bad_request(wanted_.choice_field, "names " + detail::quote(name) + ", which is not among the tools");
    }
    std::vector<phrase> calls;
    for (const detail::tool_signature& tool : signatures) {
      if (allowed && std::ranges::find(*allowed, tool.name) == allowed->end()) continue;
      const auto* xml = form_ == call_form::xml ? &tool : nullptr;
      const auto strict = wanted_.strict_tools.find(tool.name);
      const bool is_strict = strict != wanted_.strict_tools.end();
      const boost::json::value none{{"properties", boost::json::object()}};
      const auto* given = tools[tool.index].at("function").get_object().if_contains("parameters");
      const auto write = [&] {
        return write_schema(given && !given->is_null() ? *given : none, is_strict, is_strict ? strict->second : "tools",
                            [&](value_writer& writer, const auto& schema) { return writer.arguments(schema, xml); });
      };
      const phrase arguments = loose_ && !is_strict ? rules_.shared("loose", write) : write();
      const std::string name = boost::json::serialize(boost::json::string_view(tool.name));
      calls.push_back(xml ? text("<function=" + tool.name + ">\n") + arguments + text("</function>")
                          : text("{\"name\": " + name + ", \"arguments\": ") + arguments + text("}"));
    }
    return calls;
  }

  phrase after_opener(const phrase& call) {
    const long more = wanted_.parallel_calls ? -1 : 0;
    if (form_ == call_form::json_list) {
      return rules_.either({text("[") + call + (text(", ") + call).repeated(0, more) + text("]")});
    }
    const phrase wrapped = text("\n") + call + text("\n") + text(detail::syntax::tagged::call_close);
    return rules_.either(
        {wrapped + (text("\n") + text(detail::syntax::tagged::call_open) + wrapped).repeated(0, more)});
  }

  const answer_rules& wanted_;
  call_form form_;
  bool loose_;
  rule_list rules_;
  schema_budget budget_;
};

}  // namespace moraine::server::ebnf
