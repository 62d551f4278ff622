// Qwen3-Coder, Qwen3.5 and later: a tag for the function, and one for each parameter.
#pragma once

#include "moraine/chat/syntax/tagged/family.hpp"

namespace moraine::detail::syntax {

inline const chat_syntax& qwen_xml() {
  static const chat_syntax syntax = tagged::make_syntax(
      [](const template_sample& sample) { return sample.has(tagged::function_open); }, call_form::xml,
      {.openers = {tagged::call_open},
       .before_first = "\n",
       .between = "\n</tool_call>\n<tool_call>\n",
       .after_last = "\n</tool_call>",
       .before_name = tagged::function_open,
       .after_name = ">\n",
       .after_arguments = tagged::function_close,
       .parameters = parameter_frame{tagged::parameter_open, ">\n", tagged::xml_call::framed_end}});
  return syntax;
}

}  // namespace moraine::detail::syntax
