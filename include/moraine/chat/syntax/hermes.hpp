// Qwen3, and any template that shows no other syntax: a JSON object between tags.
#pragma once

#include "moraine/chat/syntax/tagged/family.hpp"

namespace moraine::detail::syntax {

inline const chat_syntax& hermes() {
  static const chat_syntax syntax = tagged::make_syntax([](const template_sample&) { return true; }, call_form::json,
                                                        {.openers = {tagged::call_open},
                                                         .before_first = "\n",
                                                         .between = "\n</tool_call>\n<tool_call>\n",
                                                         .after_last = "\n</tool_call>",
                                                         .before_name = R"({"name": ")",
                                                         .after_name = R"(", "arguments": )",
                                                         .after_arguments = "}"});
  return syntax;
}

}  // namespace moraine::detail::syntax
