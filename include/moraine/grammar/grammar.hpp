// Makes an answer follow a JSON schema, a regular expression, a grammar or a choice of tools.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/value.hpp>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "moraine/engine/constraint.hpp"

namespace moraine {

// In each format, `field` is the name that errors give it.

/// The answer is JSON. As it stands, any object.
struct json_format {
  boost::json::value schema = {{"type", "object"}};
  bool strict = true;  ///< What cannot be enforced is refused. Otherwise it is passed over.
  std::string field = "schema";
};

/// The whole answer matches a regular expression.
struct regex_format {
  std::string pattern;
  std::string field = "regex";
};

/// The answer follows the rule `root` of a grammar in llama.cpp's GBNF.
struct gbnf_format {
  std::string grammar;
  std::string field = "grammar";
};

/// The answer is one of these texts.
struct choice_format {
  std::vector<std::string> choices;
  std::string field = "choice";
};

using answer_format = std::variant<json_format, regex_format, gbnf_format, choice_format>;

struct answer_rules {
  std::optional<answer_format> format{};  ///< With tools, the answer is either calls or this.
  bool call_required = false;
  std::optional<std::vector<std::string>> allowed_tools{};  ///< All of them by default. One name forces that tool.
  bool parallel_calls = true;  ///< Alone it asks for no constraint, so set `request::max_calls` too.
  std::map<std::string, std::string> strict_tools{};  ///< By name, what errors call the tool's schema.
  std::string choice_field = "tool_choice";           ///< For errors.

  /// By name, a schema that the arguments follow in place of the tool's own. It asks for a constraint, as a strict tool
  /// does.
  std::map<std::string, boost::json::value> schemas{};
};

/// Makes constraints for one model. Keep it, since it sorts the vocabulary. Any thread may call it, and its constraints
/// may outlive it.
///
///     const moraine::grammars formats(model.syntax());
///     auto answer = model.generate({.prompt = talk, .constraint = formats.constrain(moraine::json_format{schema})});
class grammars {
 public:
  explicit grammars(answer_syntax syntax);

  /// For `request::constraint`. Throws `bad_request`, or `queue_full` while other large formats take all the memory
  /// that they share.
  std::shared_ptr<constraint> constrain(answer_format format) const;

  /// The same for an answer that may call `tools`, which are those of its `conversation`. Null if the rules leave the
  /// answer free.
  std::shared_ptr<constraint> constrain(const answer_rules& rules, const boost::json::array& tools) const;

 private:
  struct state;
  std::shared_ptr<state> state_;
};

}  // namespace moraine
