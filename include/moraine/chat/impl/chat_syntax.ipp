#pragma once

#include <algorithm>
#include <utility>

#include "moraine/chat/chat_syntax.hpp"
#include "moraine/chat/history/history.hpp"
#include "moraine/chat/syntax/list.hpp"

namespace moraine::detail {
namespace {

void write_marked(marked_text& text, const boost::json::value& value, std::string_view mark) {
  if (value.is_string()) {
    text.append(mark);
    text.append(value.get_string(), true);
    text.append(mark);
  } else if (const auto* members = value.if_object()) {
    text.append("{");
    for (const auto& member : *members) {
      text.append(message(&member == members->begin() ? "" : ",", member.key(), ':'), true);
      write_marked(text, member.value(), mark);
    }
    text.append("}");
  } else if (const auto* items = value.if_array()) {
    text.append("[");
    for (const boost::json::value& item : *items) {
      text.append(&item == items->begin() ? "" : ",");
      write_marked(text, item, mark);
    }
    text.append("]");
  } else {
    text.append(template_json(value));
  }
}

}  // namespace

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
    text.append(frame.escapes_name() ? json_escaped(name) : std::string(name), true);
    text.append(frame.after_name);
    if (!frame.string_mark.empty()) {
      write_marked(text, function.at("arguments"), frame.string_mark);
    } else if (!frame.parameters) {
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
