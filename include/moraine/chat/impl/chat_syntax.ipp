#pragma once

#include <algorithm>
#include <utility>

#include "moraine/chat/chat_syntax.hpp"
#include "moraine/chat/history/history.hpp"
#include "moraine/chat/syntax/list.hpp"

namespace moraine::detail {

const chat_syntax& find_syntax(const template_sample& sample) {
  return (*std::ranges::find_if(syntax::all, [&](const auto& each) { return each().detect(sample); }))();
}

marked_text write_in_frame(const call_frame& frame, const boost::json::array& calls) {
  marked_text text;
  if (!frame.bare) text.append(frame.openers.front());
  for (const boost::json::value& call : calls) {
    const boost::json::value& function = call.at("function");
    const std::string_view name = string_at(function, "name");
    text.append(&call == calls.data() ? frame.before_first : frame.between);
    text.append(frame.before_name);
    text.append(frame.parameters ? std::string(name) : json_escaped(name), true);
    text.append(frame.after_name);
    if (!frame.parameters) {
      text.append(template_json(function.at("arguments")));
    } else {
      for (const auto& [key, value] : function.at("arguments").get_object()) {
        text.append(frame.parameters->before_key);
        text.append(key, true);
        text.append(frame.parameters->after_key);
        text.append(value.is_string() ? marked_text::untrusted(std::string(value.get_string())) : template_json(value));
        text.append(frame.parameters->after_value);
      }
    }
    text.append(frame.after_arguments);
  }
  text.append(frame.after_last);
  return text;
}

}  // namespace moraine::detail
