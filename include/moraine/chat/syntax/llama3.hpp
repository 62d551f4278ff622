// Llama 3, and other templates that ask for a bare JSON object.
#pragma once

#include "moraine/chat/syntax/tagged/family.hpp"

namespace moraine::detail::syntax {

inline const chat_syntax& llama3() {
  // The template either writes a call so, or describes one with something else in place of the tool's name.
  const auto detect = [](const template_sample& sample) {
    if (sample.has(tagged::call_open)) return false;
    const std::string name = json_quoted(template_sample::tool);
    if (sample.has(name + R"(, "parameters": {"key")") || sample.has(name + R"(, "arguments": )")) return true;
    constexpr std::string_view start = R"({"name": )";
    for (std::size_t at = 0; (at = sample.text.find(start, at)) != std::string::npos;) {
      at += start.size();
      if (sample.text.compare(at, name.size(), name) != 0) return true;
    }
    return false;
  };
  static const chat_syntax syntax = [&] {
    chat_syntax made = tagged::make_syntax(detect, call_form::other,
                                           {.openers = {"<|python_tag|>"},
                                            .bare = true,
                                            .between = "; ",
                                            .before_name = R"({"name": ")",
                                            .after_name = R"(", "parameters": )",
                                            .after_arguments = "}"});
    made.tokens.stops = {"<|eom_id|>"};  // It ends a message that waits for a tool.
    return made;
  }();
  return syntax;
}

}  // namespace moraine::detail::syntax
