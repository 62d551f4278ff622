#pragma once

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

#include "moraine/chat/chat_format.hpp"
#include "moraine/chat/history/history.hpp"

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

boost::json::object variables_of(const conversation& talk, const template_traits& traits) {
  boost::json::object variables = talk.variables;
  if (const auto effort = wanted_effort(talk)) set_effort(variables, *effort, traits);
  // llama.cpp's name for a switch that templates spell in several ways.
  if (const auto* keep = talk.variables.if_contains("preserve_reasoning"); keep && keep->is_bool()) {
    variables.emplace("preserve_thinking", keep->get_bool());
    for (const char* name : {"clear_thinking", "truncate_history_thinking", "drop_thinking"}) {
      variables.emplace(name, !keep->get_bool());
    }
  }
  return variables;
}

boost::json::array with_all_members(boost::json::array tools) {
  for (boost::json::value& tool : tools) {
    auto* function = tool.is_object() ? tool.get_object().if_contains("function") : nullptr;
    if (!function || !function->is_object()) continue;
    function->get_object().emplace("description", "");
    boost::json::value& parameters = function->get_object()["parameters"];
    if (parameters.is_null()) parameters = boost::json::object{{"type", "object"}};
    if (parameters.is_object()) parameters.get_object().emplace("properties", boost::json::object());
  }
  return tools;
}

enum class carried { nothing, reasoning, content };

/// A message that ends with its calls is whole, so a new turn follows it.
carried carried_on(const conversation& talk, const turn& last) {
  if (talk.continue_last && last.role != "assistant") {
    throw bad_request("messages", "only an assistant's message can be continued");
  }
  if (last.role != "assistant" || !last.calls.empty() || (!talk.continue_last && talk.add_generation_prompt)) {
    return carried::nothing;
  }
  return last.content.empty() && last.reasoning && !last.reasoning_is_closed ? carried::reasoning : carried::content;
}

// It stands where a message is carried on, and keeps the template from trimming that message's end.
constexpr std::string_view continuation_mark = "\uE000continued\uE000";

std::vector<turn> read_turns(const conversation& talk, const reasoning_markers& markers) {
  if (talk.messages.empty()) throw bad_request("messages", "must not be empty");
  std::vector<turn> turns;
  for (const boost::json::value& each : talk.messages) turns.push_back(turn::read(each, turns.size(), markers));
  return turns;
}

/// Templates have rules that no probe foresees, so a history that is refused is tried in two more forms.
marked_text render_turns(const std::vector<turn>& turns, const boost::json::array& tools, const template_traits& traits,
                         const chat_template& source, const render_options& options) {
  std::exception_ptr first;
  const template_traits plainest = traits.plainest();
  for (const auto& [form, adds_query] : {std::pair(&traits, false), {&traits, true}, {&plainest, false}}) {
    history shown(turns, tools, *form);
    // Some insist on a user's message that passes their own test of being a question.
    if (adds_query) shown.add_empty_query();
    try {
      return shown.render(source, options);
    } catch (const template_gap&) {
      throw;
    } catch (const bad_request&) {
      if (!first) first = std::current_exception();
    }
  }
  std::rethrow_exception(first);
}

}  // namespace

chat_format::chat_format(chat_template source) : source_(std::move(source)), traits_(template_traits::of(source_)) {
  if (!traits_.user) throw unsupported("the chat template never shows the user's message, which it gets in `messages`");
}

chat_format::rendered_chat chat_format::render(const conversation& talk) const {
  std::vector<turn> given = read_turns(talk, syntax().reasoning);
  boost::json::object variables = variables_of(talk, traits_);
  const carried part = carried_on(talk, given.back());
  std::string said = part == carried::content ? given.back().content.text() : "";
  if (part == carried::reasoning) {
    // Templates close any reasoning that they are given, so it follows the opening of a new turn.
    said = *given.back().reasoning;
    given.pop_back();
    variables["enable_thinking"] = true;
  }

  if (part == carried::content) given.back().content.append(continuation_mark, true);
  const auto whole_tools = traits_.needs_whole_tools ? with_all_members(talk.tools) : boost::json::array();
  const auto* tools = traits_.needs_whole_tools ? &whole_tools : &talk.tools;
  const bool opens_turn =
      part == carried::reasoning || (part == carried::nothing && (talk.add_generation_prompt || talk.continue_last));
  marked_text text = render_turns(given, talk.tools, traits_, source_,
                                  {.tools = traits_.tools && !tools->empty() ? tools : nullptr,
                                   .variables = &variables,
                                   .add_generation_prompt = opens_turn});

  if (part == carried::content) {
    const std::size_t end = text.text().rfind(continuation_mark);
    if (end == std::string::npos) throw bad_request("messages", "the chat template does not show the last message");
    return {text.slice({0, end}), {reply_phase::content, std::move(said)}};
  }
  const auto* thinks = variables.if_contains("enable_thinking");
  const reply_phase phase = syntax().finish_prompt(text, !thinks || *thinks != false);
  if (part == carried::nothing) return {std::move(text), {phase}};
  if (phase != reply_phase::reasoning) text.append(syntax().reasoning.opening);
  text.append(said, true);
  return {std::move(text), {reply_phase::reasoning, std::move(said)}};
}

}  // namespace moraine::detail
