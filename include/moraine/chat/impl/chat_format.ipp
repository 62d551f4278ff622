#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "moraine/chat/chat_format.hpp"
#include "moraine/chat/history.hpp"

namespace moraine::detail {
namespace {

/// The index of the effort. A template variable that names one comes before the conversation's own.
std::optional<std::size_t> wanted_effort(const conversation& talk) {
  if (const auto* named = talk.variables.if_contains("reasoning_effort")) {
    if (!named->is_string()) return std::nullopt;
    const auto* found = std::ranges::find(effort_names, std::string_view(named->get_string()));
    return found == effort_names.end() ? std::nullopt : std::optional<std::size_t>(found - effort_names.begin());
  }
  return talk.effort ? std::optional(static_cast<std::size_t>(*talk.effort)) : std::nullopt;
}

/// Of two as near, the higher. Only `none` maps to `none`.
void set_effort(boost::json::object& variables, std::size_t wanted, const template_traits& traits) {
  variables.emplace("enable_thinking", wanted != 0);
  variables.erase("reasoning_effort");
  for (std::size_t distance = 0; distance < effort_names.size(); ++distance) {
    for (const std::size_t near : {wanted + distance, wanted - distance}) {
      if (near >= effort_names.size() || !traits.efforts[near] || (near == 0 && wanted != 0)) continue;
      variables["reasoning_effort"] = effort_names[near];
      return;
    }
  }
}

/// A message that ends with its calls is whole, so a new turn follows it.
bool continues(const conversation& talk) {
  if (!talk.continue_last) return false;
  const boost::json::object& last = talk.messages.back().get_object();
  if (last.at("role") != "assistant") throw bad_request("messages", "only an assistant's message can be continued");
  const auto* calls = last.if_contains("tool_calls");
  return !calls || calls->is_null() || calls->get_array().empty();
}

}  // namespace

chat_format::chat_format(chat_template source) : source_(std::move(source)), traits_(template_traits::of(source_)) {}

chat_format::prompt chat_format::render(const conversation& talk) const {
  history turns(talk, traits_);
  boost::json::object variables = talk.variables;
  const auto effort = wanted_effort(talk);
  if (effort) set_effort(variables, *effort, traits_);

  // The mark also keeps the template from trimming the end of the message.
  constexpr std::string_view mark = "\uE000continued\uE000";
  const bool open_ended = continues(talk);
  if (open_ended) turns.extend_last(mark);
  const render_options options{.tools = traits_.tools && !talk.tools.empty() ? &talk.tools : nullptr,
                               .variables = &variables,
                               .add_generation_prompt = !open_ended};
  marked_text text;
  try {
    text = turns.render(source_, options);
  } catch (const bad_request& first) {
    // Some templates insist on a user's message that passes their own test of being a question.
    turns.add_empty_query();
    try {
      text = turns.render(source_, options);
    } catch (const bad_request&) {
      throw bad_request(first);
    }
  }

  if (open_ended) {
    const std::size_t end = text.text().rfind(mark);
    if (end == std::string::npos) throw bad_request("messages", "the chat template does not show the last message");
    return {text.slice({0, end}), output_phase::content};
  }
  if (effort == 0 && variables["enable_thinking"] == false && phase_after(text) == output_phase::reasoning) {
    text.append("\n</think>\n\n");  // The template has no switch.
  }
  const output_phase phase = phase_after(text);
  return {std::move(text), phase};
}

}  // namespace moraine::detail
