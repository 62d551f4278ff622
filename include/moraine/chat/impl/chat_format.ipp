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

const boost::json::value* picture_number_in(const boost::json::value& part) {
  return string_at(part, "type") == "image" ? part.get_object().if_contains("picture") : nullptr;
}

/// Null unless the message has a picture.
const boost::json::array* parts_with_pictures(const boost::json::value& given) {
  const auto* content = given.is_object() ? given.get_object().if_contains("content") : nullptr;
  return content && content->is_array() && std::ranges::any_of(content->get_array(), picture_number_in)
             ? &content->get_array()
             : nullptr;
}

marked_text with_marks(const boost::json::array& parts, std::size_t index, std::size_t attached,
                       const picture_setting* pictures) {
  const auto refuse = [&](const char* reason) { return bad_request(message("messages[", index, "].content"), reason); };
  if (!pictures) throw refuse("has a picture, but the model is loaded without an encoder for pictures");
  marked_text content;
  for (const boost::json::value& part : parts) {
    if (const auto* given = picture_number_in(part)) {
      const auto number = given->try_to_number<std::size_t>();
      if (!number || *number >= attached) throw refuse("names a picture that is not attached to these messages");
      if (pictures->damaged.contains(*number)) {
        content.append("[An image was left out: its file is damaged.]", true);
      } else {
        picture_mark::append(content, *number);
      }
      continue;
    }
    const auto* words = part.is_object() ? part.get_object().if_contains("text") : &part;
    if (!words || !words->is_string()) throw refuse("must have only pictures, and parts that have a `text`");
    content.append(words->get_string(), true);
  }
  return content;
}

std::vector<turn> read_turns(const message_list& messages, const reasoning_markers& markers,
                             const picture_setting* pictures) {
  if (messages.empty()) throw bad_request("messages", "must not be empty");
  std::vector<turn> turns;
  for (const boost::json::value& each : messages) {
    const std::size_t index = turns.size();
    const auto* parts = parts_with_pictures(each);
    if (!parts) {
      turns.push_back(turn::read(each, index, markers));
      continue;
    }
    boost::json::value rest = each;
    rest.get_object().erase("content");
    turn& made = turns.emplace_back(turn::read(rest, index, markers));
    if (made.role != "user" && made.role != "tool") {
      throw bad_request(message("messages[", index, "].content"), "pictures belong in a user's or a tool's message");
    }
    made.content = with_marks(*parts, index, messages.pictures.size(), pictures);
    made.as_parts = true;
  }
  return turns;
}

struct shown_turns {
  marked_text text;
  std::vector<std::size_t> pictures{};
};

/// Pictures that the template got as marks in a string get the words that it would have written for a part.
void show_pictures(shown_turns& shown, const std::vector<turn>& turns, const picture_words& words) {
  for (const turn& each : turns) {
    for (const picture_mark& mark : picture_mark::all_in(each.content)) shown.pictures.push_back(mark.number);
  }
  if (shown.pictures.empty()) return;
  marked_text text;
  std::size_t copied = 0;
  for (const picture_mark& mark : picture_mark::all_in(shown.text)) {
    text.append(shown.text, {std::exchange(copied, mark.place.end), mark.place.begin});
    for (const std::string_view word : {words.before, words.pad, words.after}) text.append(word);
  }
  text.append(shown.text, {copied, shown.text.size()});
  if (text.find_trusted(words.pad).size() != shown.pictures.size()) {
    throw bad_request("messages", "the chat template does not show each picture once");
  }
  shown.text = std::move(text);
}

/// Templates have rules that no probe foresees, so a history that is refused is tried in two more forms. In each, a
/// template that takes no pictures as parts gets them within strings.
shown_turns render_turns(std::vector<turn> turns, const boost::json::array& tools, const template_traits& traits,
                         const chat_template& source, const render_options& options, const picture_setting* pictures) {
  std::vector<std::vector<turn>> ways(1);
  ways[0] = std::move(turns);
  if (std::ranges::any_of(ways[0], &turn::as_parts)) {
    for (turn& each : ways.emplace_back(ways[0])) each.as_parts = false;
  }
  std::exception_ptr first;
  const template_traits plainest = traits.plainest();
  for (const auto& [form, adds_query] : {std::pair(&traits, false), {&traits, true}, {&plainest, false}}) {
    for (const std::vector<turn>& way : ways) {
      history shown(way, tools, *form);
      // Some insist on a user's message that passes their own test of being a question.
      if (adds_query) shown.add_empty_query();
      try {
        shown_turns chat{shown.render(source, options)};
        if (pictures) show_pictures(chat, shown.turns(), pictures->words);
        return chat;
      } catch (const template_gap&) {
        throw;
      } catch (const bad_request&) {
        if (!first) first = std::current_exception();
      }
    }
  }
  std::rethrow_exception(first);
}

}  // namespace

chat_format::chat_format(chat_template source) : source_(std::move(source)), traits_(template_traits::of(source_)) {
  if (!traits_.user) throw unsupported("the chat template never shows the user's message, which it gets in `messages`");
}

chat_format::rendered_chat chat_format::render(const conversation& talk, const picture_setting* pictures) const {
  std::vector<turn> given = read_turns(talk.messages, syntax().reasoning, pictures);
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
  auto [text, numbers] = render_turns(std::move(given), talk.tools, traits_, source_,
                                      {.tools = traits_.tools && !tools->empty() ? tools : nullptr,
                                       .variables = &variables,
                                       .add_generation_prompt = opens_turn},
                                      pictures);

  if (part == carried::content) {
    const std::size_t end = text.text().rfind(continuation_mark);
    if (end == std::string::npos) throw bad_request("messages", "the chat template does not show the last message");
    return {text.slice({0, end}), {reply_phase::content, std::move(said)}, std::move(numbers)};
  }
  const auto* thinks = variables.if_contains("enable_thinking");
  const reply_phase phase = syntax().finish_prompt(text, !thinks || *thinks != false);
  if (part == carried::nothing) return {std::move(text), {phase}, std::move(numbers)};
  if (phase != reply_phase::reasoning) text.append(syntax().reasoning.opening);
  text.append(said, true);
  return {std::move(text), {reply_phase::reasoning, std::move(said)}, std::move(numbers)};
}

}  // namespace moraine::detail
