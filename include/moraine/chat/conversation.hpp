// A chat, as a caller gives it.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <optional>

#include "moraine/chat/message.hpp"

namespace moraine {

/// Each is mapped to the nearest that the model's template knows. `none` turns reasoning off.
enum class reasoning_effort { none, minimal, low, medium, high, xhigh, max };

/// A chat, for the model's template to render. None of its strings can become a control token.
struct conversation {
  message_list messages{};          ///< In any order, such as `{{"system", "Be brief."}, {"user", "Hi"}}`.
  boost::json::object variables{};  ///< Further template variables, such as `enable_thinking`.
  boost::json::array tools{};       ///< Each {type: "function", function: {name, description, parameters}}.
  std::optional<reasoning_effort> effort{};

  /// The answer carries on the last message, which is the assistant's: its text, or its reasoning if it has no text.
  bool continue_last = false;

  /// Otherwise no turn is opened for the answer. It carries on a last message of the assistant's, or follows any other.
  bool add_generation_prompt = true;
};

}  // namespace moraine
