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

void transcript::resume(json::array earlier, const std::vector<attached_picture>& pictures) {
  messages_ = std::move(earlier);
  for (const attached_picture& each : pictures) content_.add_picture({each.file, "previous_response_id", true});
  start_question();
}

/// What came before can no longer be refused: the user has gone on.
void transcript::start_question() {
  unread_.reset();
  older_pictures_ = content_.pictures().size();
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
  json::object* last = messages_.empty() ? nullptr : &messages_.back().get_object();
  return last && last->at("role").get_string() == role && last->at("content").is_string() ? *last : begin(role);
}

void transcript::add(std::string_view role, const json::value* content, std::string_view between,
                     const std::string& field) {
  if (!content) return;
  if (!content->is_array()) return add_block(role, *content, between, field);
  for (std::size_t index = 0; const json::value& block : content->get_array()) {
    add_block(role, block, between, field + '[' + std::to_string(index++) + ']');
  }
}

void transcript::add_result(std::string_view id, const json::value* content, const std::string& field, bool failed) {
  content_.take_unread();
  result(id, content_.text_of(content, between_blocks, field), failed);
  if (auto lost = content_.take_unread(); lost && !lost->fault.empty()) unread_ = {*std::move(lost), messages_.size()};
}

/// Ollama's form: a list of base64.
void transcript::add_images(std::string_view role, const fields& message) {
  const auto* images = message.find("images");
  if (!images || *images == json::array()) return;
  content_.take_unread();
  const std::string field = message.path_of("images");
  if (!content_.reads_pictures() || !images->is_array() || (role != "user" && role != "tool")) {
    say(role, content_.picture_text({}, {}));
  } else {
    for (std::size_t index = 0; const json::value& each : images->get_array()) {
      say(role, content_.picture_text(each.is_string() ? each.get_string().subview() : "",
                                      field + '[' + std::to_string(index++) + ']'));
    }
  }
  auto lost = content_.take_unread();
  if (!lost || role != "user") return;
  if (lost->field.empty()) lost->field = field;
  unread_ = {*std::move(lost), messages_.size()};
}

void transcript::add_message(const fields& message, std::string_view between) {
  const std::string role = role_of(message);
  const json::value* content = message.find("content");
  if (role == "user") {
    if (!message.object().contains("content")) message.refuse("content", "is required");  // A mistake in a program.
    start_question();
  }
  add_reasoning(message);
  const bool images_lead = role == "user" && content_.reads_pictures();
  if (images_lead) add_images(role, message);
  if (role == "tool") {
    add_result(message.text("tool_call_id"), content, message.path_of("content"));
  } else if (role == "system" && between.empty()) {
    say(role, content_.text_of(content, between));  // Its parts run on, but it stands apart from the message before.
  } else {
    add(role, content, between, message.path_of("content"));
  }
  if (unread_ && unread_->lost.field.empty()) unread_->lost.field = message.path_of("content");
  if (!images_lead) add_images(role, message);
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
    if (block.is_object()) add_block("assistant", block, between_blocks, {});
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

void transcript::add_block(std::string_view role, const json::value& value, std::string_view between,
                           const std::string& field) {
  if (!value.is_object()) return say(role, content_.text_of(&value), between);
  const fields block(value);
  const std::string_view type = block.text("type");
  // The longer names are those of tools that another server ran.
  if (type.ends_with("tool_use")) return call(block.text("id"), block.text("name"), block.find("input"));
  if (type.ends_with("tool_result")) {
    const auto* failed = block.find("is_error");
    return add_result(block.text("tool_use_id"), block.find("content"), field + ".content",
                      (failed && *failed == true) || block.text("status") == "failed");
  }
  if (type == "mid_conv_system") return add("system", block.find("content"));
  if (type.ends_with("thinking") || type.starts_with("reasoning")) {
    const char* name = block.find("thinking") ? "thinking" : block.find("text") ? "text" : "summary";
    return reason(content_.text_of(block.find(name)), block.text(block.find("data") ? "data" : "signature"));
  }
  if (type == "fallback") return;  // It says only which of the vendor's models went on.

  // Clients put what the user says after a refusal into the message that has the results.
  if (role == "user" && !messages_.empty() && messages_.back().at("role") == "tool") start_question();
  content_.take_unread();
  const std::string text = content_.text_of(&value, between_blocks, role == "user" ? field : "");
  const auto unread = content_.take_unread();
  if (unread && role == "assistant" && type != "compaction")
    return;  // A note in its own turn would teach it to write notes.
  say(role, text, between);
  if (unread && role == "user" && type != "compaction" && !unread_) unread_ = {*unread, messages_.size()};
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

message_list transcript::messages(bool continued) && {
  std::size_t unanswered = messages_.size() - (continued && !messages_.empty());
  while (unanswered > 0 && messages_[unanswered - 1].at("role") != "assistant") --unanswered;
  if (unread_ && unread_->place >= unanswered) {
    const auto& [what, field, fault] = unread_->lost;
    if (!fault.empty()) throw bad_request(field, "the picture is " + fault);
    throw bad_request(field.empty() ? "input" : field,
                      detail::message(what, " cannot be read. This model takes only text, ",
                                      content_.reads_pictures() ? "pictures, " : "",
                                      "and UTF-8 text files that come inside the request"));
  }
  content_.log_losses();

  message_list all(std::move(messages_));
  all.pictures = std::move(content_.pictures());
  for (attached_picture& each : all.pictures) each.is_dispensable = true;
  for (std::size_t index = 0; index < all.size() && !all.pictures.empty(); ++index) {
    json::value& content = all[index].at("content");
    if (!content.is_string() || content.get_string().find(picture_edge) == json::string::npos) continue;
    content = with_picture_parts(content.get_string());
    for (const json::value& part : content.get_array()) {
      const auto number = fields(part).optional<std::size_t>("picture");
      if (number && *number >= older_pictures_ && index >= unanswered) all.pictures.at(*number).is_dispensable = false;
    }
  }
  return all;
}

}  // namespace moraine::server
