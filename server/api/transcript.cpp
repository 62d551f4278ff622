#include "api/transcript.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/ids.hpp"
#include "api/toolbox.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

/// What a message or a call costs besides its text: the tokens that frame it, and the memory of its members.
constexpr std::size_t frame_bytes = 8 * prompt_budget::token_bytes;

/// Claude Code's marker changes from request to request, which would cost the whole prompt cache. It is a line of
/// `name=value;` pairs, but a router may have put the instructions on the same line.
std::string_view without_billing_marker(std::string_view text) {
  constexpr std::string_view marker = "x-anthropic-billing-header:";
  const auto skip = [&](std::size_t bytes) { text.remove_prefix(std::min(bytes, text.size())); };
  if (!text.starts_with(marker)) return text;
  skip(marker.size());
  for (bool first = true;; first = false) {
    skip(text.find_first_not_of("; \t"));
    const std::string_view word = text.substr(0, text.find_first_of("; \t\r\n"));
    if (word.find('=') == word.npos && !first) break;
    skip(word.size());
  }
  skip(text.find_first_not_of(" \t\r\n"));
  return text;
}

}  // namespace

json::object call_arguments(std::string_view text) {
  if (text.empty()) return {};
  if (auto parsed = parse_object(text)) return *std::move(parsed);
  return {{"invalid_arguments", text}};
}

std::string transcript::role_of(const fields& message) {
  std::string role = message.required<std::string>("role");
  if (role == "developer") return "system";
  if (role == "function") return "tool";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    message.refuse("role", "must be system, developer, user, assistant or tool, not " + detail::quote(role));
  }
  return role;
}

json::object& transcript::begin(std::string_view role) {
  budget_.spend(frame_bytes);
  return messages_.emplace_back(json::object{{"role", role}, {"content", ""}}).get_object();
}

json::object& transcript::turn(std::string_view role) {
  return !messages_.empty() && fields(messages_.back()).text("role") == role ? messages_.back().get_object()
                                                                             : begin(role);
}

void transcript::add(std::string_view role, const json::value* content, std::string_view between) {
  if (!content) return;
  if (!content->is_array()) return add_block(role, *content, between);
  for (const json::value& block : content->get_array()) add_block(role, block, between);
}

void transcript::add_message(const fields& message, std::string_view between) {
  const std::string role = role_of(message);
  const json::value* content = message.find("content");
  if (role == "user") {
    if (!message.object().contains("content")) message.refuse("content", "is required");  // A mistake in a program.
    unread_.reset();
  }
  add_reasoning(message);
  if (role == "tool") {
    result(message.text("tool_call_id"), content_.text_of(content));
  } else if (role == "system" && between.empty()) {
    say(role, content_.text_of(content, between));  // Its parts run on, but it stands apart from the message before.
  } else {
    add(role, content, between);
  }
  if (unread_ && unread_->field.empty()) unread_->field = message.path_of("content");
  if (const auto* images = message.find("images"); images && *images != json::array()) {  // Ollama's.
    say(role, content_.leave_out("An image"));
    if (role == "user") unread_ = {message.path_of("images"), "An image", messages_.size()};
  }
  if (message.find("audio")) content_.pass_over("A recording");
  say(role, content_.take(message.text("refusal")));
  // Templates read `name`, and some have members of their own.
  for (const auto& [name, value] : content_.readable(message, {"role",
                                                               "content",
                                                               "images",
                                                               "audio",
                                                               "refusal",
                                                               "tool_call_id",
                                                               "tool_calls",
                                                               "function_call",
                                                               "reasoning_content",
                                                               "reasoning",
                                                               "reasoning_details",
                                                               "thinking",
                                                               "thinking_blocks",
                                                               "annotations",
                                                               "prefix",
                                                               "partial",
                                                               "clear_at",
                                                               "output_config",
                                                               "type",
                                                               "id",
                                                               "status",
                                                               "phase"})) {
    if (!value.is_null()) turn(role)[name] = value;
  }
  add_calls(message.find("function_call"));
  add_calls(message.find("tool_calls"));
}

/// Routers repeat it in several of these forms, so the first counts.
void transcript::add_reasoning(const fields& message) {
  if (message.text("role") != "assistant") return;
  for (const auto* name : {"reasoning_content", "reasoning", "thinking"}) {
    if (!message.text(name).empty()) return reason(content_.take(message.text(name)));
  }
  const auto* blocks = message.find(message.find("thinking_blocks") ? "thinking_blocks" : "reasoning_details");
  if (!blocks || !blocks->is_array()) return;
  for (const json::value& block : blocks->get_array()) {
    if (block.is_object()) add_block("assistant", block, between_blocks);
  }
}

void transcript::add_calls(const json::value* calls) {
  if (calls && calls->is_array()) {
    for (const json::value& each : calls->get_array()) add_calls(&each);
  } else if (calls && calls->is_object()) {
    const fields given(*calls);
    const fields details = given.within("function").within("custom");
    const json::value custom = tool::custom_arguments(details.text("input"));
    call(given.text("id"), details.text("name"), given.text("type") == "custom" ? &custom : details.find("arguments"));
  }
}

void transcript::add_block(std::string_view role, const json::value& value, std::string_view between) {
  if (!value.is_object()) return say(role, content_.text_of(&value), between);
  const fields block(value);
  const std::string_view type = block.text("type");
  // The longer names are those of tools that another server ran.
  if (type.ends_with("tool_use")) return call(block.text("id"), block.text("name"), block.find("input"));
  if (type.ends_with("tool_result")) {
    const auto* failed = block.find("is_error");
    return result(block.text("tool_use_id"), content_.text_of(block.find("content")),
                  (failed && *failed == true) || block.text("status") == "failed");
  }
  if (type == "mid_conv_system") return add("system", block.find("content"));
  if (type.ends_with("thinking") || type.starts_with("reasoning")) {
    const char* name = block.find("thinking") ? "thinking" : block.find("text") ? "text" : "summary";
    return reason(content_.text_of(block.find(name)), block.text(block.find("data") ? "data" : "signature"));
  }
  if (type == "fallback") return;  // It says only which of the vendor's models went on.

  content_.take_unread();
  const std::string text = content_.text_of(&value);
  const auto unread = content_.take_unread();
  if (unread && role == "assistant" && type != "compaction")
    return;  // A note in its own turn would teach it to write notes.
  say(role, text, between);
  if (unread && role == "user" && type != "compaction" && !unread_) unread_ = {"", *unread, messages_.size()};
}

void transcript::say(std::string_view role, std::string_view text, std::string_view between) {
  if (role == "system") text = without_billing_marker(text);
  if (!text.empty()) join(turn(role)["content"].get_string(), text, between);
}

void transcript::reason(std::string_view text) {
  if (text.empty()) return;
  json::value& reasoning = turn("assistant")["reasoning_content"];
  join(reasoning.is_null() ? reasoning.emplace_string() : reasoning.get_string(), text, between_blocks);
}

void transcript::reason(std::string_view text, std::string_view sealed) {
  if (!text.empty()) return reason(text);
  if (!sealed.empty() && !sealed.starts_with(seal_mark)) content_.pass_over("Reasoning that another server encrypted");
  reason(content_.take(unseal(sealed)));
}

json::object transcript::arguments_of(const json::value* given) {
  if (!given) return {};
  if (given->is_string()) {
    budget_.spend_on_json(given->get_string());
    return call_arguments(given->get_string());
  }
  budget_.spend_on(given);
  return given->is_object() ? given->get_object() : call_arguments(json::serialize(*given));
}

void transcript::call(std::string_view id, std::string_view name, const json::value* arguments) {
  if (name.empty()) return content_.pass_over("A call without a name");
  budget_.spend(frame_bytes + id.size() + name.size());
  json::object function{{"name", name}};
  function["arguments"] = arguments_of(arguments);
  json::value& calls = turn("assistant")["tool_calls"];
  if (calls.is_null()) calls.emplace_array();
  calls.get_array().emplace_back(json::object{{"id", id}, {"type", "function"}, {"function", std::move(function)}});
}

void transcript::result(std::string_view id, std::string_view text, bool failed) {
  json::object& message = begin("tool");
  message["content"].get_string().append(failed ? "[The call failed.]\n" : "").append(text);
  message["tool_call_id"] = content_.take(id);
}

json::array transcript::messages(bool continued) && {
  if (unread_) {
    const auto* end = messages_.end() - (continued && messages_.size() > unread_->place);
    const auto is_answer = [](const json::value& message) { return fields(message).text("role") == "assistant"; };
    if (std::none_of(messages_.cbegin() + unread_->place, end, is_answer)) {
      throw bad_request(
          unread_->field.empty() ? "input" : unread_->field,
          unread_->what +
              " cannot be read. This model takes only text, and UTF-8 text files that come inside the request");
    }
  }
  content_.log_losses();
  return std::move(messages_);
}

}  // namespace moraine::server
