// Turns a request's answer format and tool choice into a constraint on sampling.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/value.hpp>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "moraine/engine/constraint.hpp"

namespace moraine {
class engine;
}

namespace moraine::server {

/// The answer is JSON. As it stands, any object: that is `json_object`.
struct json_format {
  boost::json::value schema = {{"type", "object"}};
  bool strict = false;                    ///< What cannot be enforced is refused. Otherwise it is passed over.
  std::string field = "response_format";  ///< Where the request has the schema, for errors.
};

struct answer_rules {
  std::optional<json_format> format{};  ///< With tools, the answer is either calls or this.
  bool call_required = false;
  std::optional<std::vector<std::string>> allowed_tools{};  ///< All of them by default. One name forces that tool.
  bool parallel_calls = true;  ///< Alone it asks for no constraint, so set `request::max_calls` too.
  std::map<std::string, std::string> strict_tools{};  ///< By name, where the request has the tool's schema.
  std::string choice_field = "tool_choice";           ///< For errors.
};

/// One serves all requests and threads. The engine must outlive it, and its constraints may outlive both.
class grammars {
 public:
  explicit grammars(const engine& model, std::chrono::duration<double> compile_limit = std::chrono::seconds(15));
  ~grammars();

  /// For `request::constraint`. Null, at no cost, if the rules leave the answer free.
  /// `tools` are those of the `conversation`, or none if the request forbids calls.
  /// May take seconds, so keep it off threads that serve other streams. Throws `bad_request`, or `queue_full` when
  /// too many schemas are being compiled.
  std::shared_ptr<constraint> constrain(const answer_rules& rules, const boost::json::array& tools = {}) const;

 private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace moraine::server
