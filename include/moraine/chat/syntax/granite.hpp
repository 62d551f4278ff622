// Granite 3: a marker, then a JSON list of calls.
#pragma once

#include "moraine/chat/syntax/tagged/family.hpp"

namespace moraine::detail::syntax {

inline const chat_syntax& granite() {
  static const chat_syntax syntax = tagged::make_syntax(
      [](const template_sample& sample) { return sample.has(tagged::list_open); }, call_form::json_list,
      {.openers = {tagged::list_open, tagged::call_open},
       .before_first = "[",
       .between = ", ",
       .after_last = "]",
       .before_name = R"({"name": ")",
       .after_name = R"(", "arguments": )",
       .after_arguments = "}"});
  return syntax;
}

}  // namespace moraine::detail::syntax
