#pragma once

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <optional>
#include <string>

#include "moraine/chat/history/template_traits.hpp"
#include "moraine/chat/history/turn.hpp"
#include "moraine/core/error.hpp"

namespace moraine::detail {
namespace {

/// Renders a chat that has a message for each letter: system, user, assistant, tool, or the assistant with a call (c),
/// with a call and no content (k) or with two calls and no content (p).
struct template_probe {
  const chat_template* source;
  template_traits form{};  // Only its `needs_` members are used.
  boost::json::array tools{};
  boost::json::object variables{};
  boost::json::object members{};  // Of each of the assistant's messages.
  std::string id_start = "call0000";
  std::string text_start = "73190";  // Digits pass through most filters.

  static constexpr std::string_view argument = "86420";

  struct outcome {
    std::optional<std::string> text;  // None if the template refuses.
    bool gap = false;                 // It needs Jinja that we lack, which the chats themselves should be told.

    bool has(std::string_view part) const { return gap || (text && text->find(part) != text->npos); }
  };

  outcome render(std::string_view letters) const {
    boost::json::array messages;
    for (int results = 0; const char letter : letters) {
      turn made{letter == 's' ? "system" : letter == 'u' ? "user" : letter == 't' ? "tool" : "assistant"};
      if (letter != 'k' && letter != 'p') made.content.append(message(text_start, messages.size()));
      if (made.role == "assistant") made.rest = members;
      if (letter == 't') made.rest = {{"tool_call_id", message(id_start, results++)}, {"name", template_sample::tool}};
      for (int i = 0; i < (letter == 'p' ? 2 : letter == 'c' || letter == 'k' ? 1 : 0); ++i) {
        const boost::json::object function{{"name", template_sample::tool},
                                           {"arguments", boost::json::object{{"key", message(argument, i)}}}};
        made.calls.push_back({{"id", message(id_start, i)}, {"type", "function"}, {"function", function}});
      }
      messages.push_back(made.as_message(form));
      if (!form.needs_parts) messages.back().get_object()["content"] = made.content.text();
    }
    try {
      return {source->render(messages, {tools.empty() ? nullptr : &tools, &variables, true, 0}).text()};
    } catch (const template_gap&) {
      return {std::nullopt, true};
    } catch (const bad_request&) {
      return {};
    }
  }

  /// Every content, in order.
  bool shows(std::string_view letters) const {
    const outcome made = render(letters);
    std::size_t at = made.text ? 0 : std::string::npos;
    for (std::size_t i = 0; i < letters.size() && at != std::string::npos; ++i) {
      if (letters[i] != 'k' && letters[i] != 'p') at = made.text->find(message(text_start, i), at);
    }
    return made.gap || at != std::string::npos;
  }

  bool shows_calls() const { return render("ukt").has(argument) || render("uku").has(argument); }

  /// Sets `need` if the template passes the test only with it.
  template <class Test>
  void try_need(bool template_traits::* need, Test passes) {
    if (passes()) return;
    form.*need = true;
    form.*need = passes();
  }
};

bool depends_on_user(const template_probe& probe) {
  template_probe other = probe;
  other.text_start = "Another question, of more words ";
  const auto ignores = [&](std::string_view letters) {
    const auto text = probe.render(letters).text;
    return text && text == other.render(letters).text;
  };
  return !ignores("u") || probe.shows("su");
}

void find_tool_traits(template_probe& probe, template_traits& traits) {
  const boost::json::object name_only{{"name", template_sample::tool}};
  boost::json::object function = boost::json::parse(R"({"name": "", "description": "", "parameters":
      {"type": "object", "properties": {"key": {"type": "string", "description": ""}}}})")
                                     .get_object();
  function["name"] = template_sample::tool;
  const auto offer = [&](const boost::json::object& one) {
    probe.tools = boost::json::array(1, boost::json::object{{"type", "function"}, {"function", one}});
    return probe.render("u").has(template_sample::tool);
  };
  const bool takes_name_only = offer(name_only);
  traits.tools = offer(function);
  traits.needs_whole_tools = traits.tools && !takes_name_only;

  probe.try_need(&template_traits::needs_text_arguments, [&] { return probe.shows_calls(); });
  traits.needs_text_arguments = probe.form.needs_text_arguments;
  traits.calls = probe.shows_calls();
  // A template that knows no tools may print any role, but its model has not seen this one.
  traits.results = traits.tools && probe.shows("ukt");
  traits.lone_results = traits.results && probe.shows("uat");
  const std::string result = traits.results ? "t" : "u";
  traits.parallel_calls = probe.render(traits.results ? "uptt" : "upu").has(message(probe.argument, 1));
  traits.text_with_calls = probe.render("uc" + result + "au").has(message(probe.text_start, 1));
  traits.text_before_calls = probe.shows("uak" + result + "au");
  traits.system_always = probe.shows("su") && probe.shows("suk" + result);

  template_probe long_ids = probe;
  long_ids.id_start = "call_0123456789abcdef0123456";
  traits.needs_short_ids = probe.render("uk" + result).text && !long_ids.render("uk" + result).text;

  template_sample sample;
  for (const char* letters : {"u", "uku", "ukt"}) sample.text += probe.render(letters).text.value_or("");
  traits.syntax = &find_syntax(sample);
  traits.text_with_calls |= traits.syntax->mends.shows_text_with_calls;
}

}  // namespace

template_traits template_traits::of(const chat_template& source) {
  template_probe probe{&source};
  probe.try_need(&template_traits::needs_parts, [&] { return probe.shows("u"); });
  template_traits traits{.user = depends_on_user(probe),
                         .earlier_turns = probe.shows("uau") || !probe.render("uau").text || !probe.shows("u"),
                         .system = probe.shows("su"),
                         .late_system = probe.shows("uasu"),
                         .repeated_roles = probe.shows("uuaau"),
                         .assistant_first = probe.shows("au"),
                         .needs_parts = probe.form.needs_parts};

  template_probe with_effort = probe;
  find_tool_traits(probe, traits);
  const std::vector<std::string_view>& known = traits.syntax->efforts;
  for (std::size_t i = 0; i < effort_names.size(); ++i) {
    with_effort.variables["reasoning_effort"] = effort_names[i];
    const bool is_known = known.empty() || std::ranges::count(known, effort_names[i]) > 0;
    traits.efforts[i] = is_known && with_effort.render("u").has("");
  }
  for (const std::string_view field : reasoning_fields) {
    probe.members = {{field, "97531"}};
    if (!probe.render("ua").has("97531") && !probe.render("ukt").has("97531")) continue;
    traits.reasoning_field = field;
    break;
  }
  return traits;
}

}  // namespace moraine::detail
