// A chat, as a caller gives it.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <optional>

namespace moraine {

/// Each is mapped to the nearest that the model's template knows. `none` turns reasoning off.
enum class reasoning_effort { none, minimal, low, medium, high, xhigh, max };

/// A chat, for the model's template to render. None of its strings can become a control token.
struct conversation {
  /// Objects with a `role` (system, user, assistant or tool) and a string `content`, in any order. An assistant's may
  /// have `reasoning_content`, and `tool_calls` of the form {id, function: {name, arguments}} with an object as
  /// `arguments`. A tool's may have `tool_call_id`.
  boost::json::array messages{};
  boost::json::object variables{};  ///< Further template variables, such as `enable_thinking`.
  boost::json::array tools{};       ///< Each {type: "function", function: {name, description, parameters}}.
  std::optional<reasoning_effort> effort{};
  bool continue_last = false;  ///< The answer carries on the last message, which is the assistant's.
};

}  // namespace moraine
