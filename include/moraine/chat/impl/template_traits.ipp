#pragma once

#include <boost/json/parse.hpp>
#include <string>

#include "moraine/chat/chat_format.hpp"
#include "moraine/core/error.hpp"

namespace moraine::detail {
namespace {

/// Renders a message for each letter (system, user, assistant, call, tool), whose content is `probe` and its index.
/// Empty if the template refuses.
std::string try_roles(const chat_template& source, std::string_view letters, const render_options& options = {}) {
  boost::json::array messages;
  for (const char letter : letters) {
    const char* role = letter == 's' ? "system" : letter == 'u' ? "user" : letter == 't' ? "tool" : "assistant";
    boost::json::object entry{{"role", role}, {"content", message("probe", messages.size())}};
    if (letter == 't') entry["tool_call_id"] = "call00001";
    if (letter == 'c') {
      entry["tool_calls"] = boost::json::parse(R"([{"id": "call00001", "type": "function",
          "function": {"name": "probe_tool", "arguments": {"key": "probe_argument"}}}])");
    }
    messages.push_back(std::move(entry));
  }
  try {
    return source.render(messages, options).text();
  } catch (const bad_request&) {
    return {};
  }
}

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool shows_in_order(const chat_template& source, std::string_view letters) {
  const std::string text = try_roles(source, letters);
  std::size_t at = 0;
  for (std::size_t i = 0; i < letters.size() && at != std::string::npos; ++i) at = text.find(message("probe", i), at);
  return at != std::string::npos;
}

}  // namespace

template_traits template_traits::of(const chat_template& source) {
  template_traits traits{.system = shows_in_order(source, "su"),
                         .late_system = shows_in_order(source, "uasu"),
                         .repeated_roles = shows_in_order(source, "uuaau"),
                         .assistant_first = shows_in_order(source, "au")};

  const auto tools = boost::json::parse(R"([{"type": "function", "function": {"name": "probe_tool", "description": "",
      "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": ""}}}}}])");
  const render_options with_tools{.tools = &tools.get_array()};
  const std::string offer = try_roles(source, "u", with_tools);
  const std::string call = try_roles(source, "ucu", with_tools) + try_roles(source, "uct", with_tools);
  traits.tools = mentions(offer, "probe_tool");
  traits.calls = mentions(call, "probe_argument");
  // A template that knows no tools may print any role, but its model has not seen this one.
  traits.results = traits.tools && mentions(try_roles(source, "uct", with_tools), "probe2");
  if (mentions(offer + call, "<function=")) traits.form = call_form::xml;
  if (mentions(offer + call, call_list_open)) traits.form = call_form::json_list;

  for (std::size_t i = 0; i < effort_names.size(); ++i) {
    const boost::json::object variables{{"reasoning_effort", effort_names[i]}};
    traits.efforts[i] = !try_roles(source, "u", {.variables = &variables}).empty();
  }
  return traits;
}

}  // namespace moraine::detail
