#include "api/transcript.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/dialect.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

/// `Text` is a string of the standard library or of JSON.
template <class Text>
void join(Text& whole, std::string_view more, std::string_view between) {
  if (!whole.empty() && !more.empty()) whole.append(between);
  whole.append(more);
}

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

std::string left_out(const std::string& what) { return "[" + what + " was left out: this model reads only text.]"; }

std::string document_text(const fields& block) {
  const fields source = block.within("source");
  std::string text(block.text("title"));
  join(text, block.within("file").text("filename"), "\n");
  join(text, block.text("source"), "\n");
  join(text, block.text("context"), "\n");
  if (source.text("type") == "text") {
    join(text, source.text("data"), "\n");
  } else {
    join(text, source.find("content") ? transcript::text_of(source.find("content")) : left_out("A document"), "\n");
  }
  return text;
}

std::string block_text(const fields& block) {
  const std::string_view type = block.text("type");
  const auto is_about = [&](std::string_view word) { return type.find(word) != type.npos; };
  if (const auto* text = block.find("text")) return transcript::text_of(text);
  if (type.empty()) return json::serialize(block.object());  // A tool's result, as it came.
  if (type.ends_with("text")) return "";
  if (type == "refusal") return std::string(block.text("refusal"));
  if (is_about("image") || is_about("screenshot")) return left_out("An image");
  if (type == "document" || type == "search_result" || type.ends_with("file")) return document_text(block);
  if (type == "tool_reference") return detail::message("[The tool ", block.text("tool_name"), " is available.]");
  if (type == "tool_addition" || type == "tool_removal") {
    return detail::message("[The tool ", block.within("tool").within("definition").text("name"),
                           type == "tool_addition" ? " is available.]" : " is no longer available.]");
  }
  if (const auto* content = block.find("content")) return transcript::text_of(content);
  return left_out("Content of type " + detail::quote(type));
}

json::object arguments_of(const json::value* given) {
  if (!given) return {};
  if (given->is_object()) return given->get_object();
  return given->is_string() ? call_arguments(given->get_string()) : call_arguments(json::serialize(*given));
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

const json::value* transcript::content_of(const fields& message) {
  if (message.text("role") == "user" && !message.object().contains("content")) message.refuse("content", "is required");
  return message.find("content");
}

json::object& transcript::begin(std::string_view role) {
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

void transcript::add_block(std::string_view role, const json::value& value, std::string_view between) {
  if (!value.is_object()) return say(role, text_of(&value), between);
  const fields block(value);
  const std::string_view type = block.text("type");
  if (type == "tool_use") return call(block.text("id"), block.text("name"), block.find("input"));
  if (type == "tool_result") {
    const auto* failed = block.find("is_error");
    return result(block.text("tool_use_id"), block.find("content"), failed && *failed == true);
  }
  if (type == "mid_conv_system") return add("system", block.find("content"));
  if (type.ends_with("thinking") || type == "reasoning") {
    const std::string shown = text_of(block.find(block.find("thinking") ? "thinking" : "text"));
    return reason(shown.empty() ? unseal(block.text("signature")) : shown);
  }
  // A note in its own turn would teach the model to write notes.
  if (role == "assistant" && !block.find("text") && type != "refusal" && type != "compaction") return;
  say(role, block_text(block), between);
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

void transcript::call(std::string_view id, std::string_view name, const json::value* arguments) {
  if (name.empty()) return;  // It was cut short before it said anything.
  json::value& calls = turn("assistant")["tool_calls"];
  if (calls.is_null()) calls.emplace_array();
  json::object function{{"name", name}, {"arguments", arguments_of(arguments)}};
  calls.get_array().emplace_back(json::object{{"id", id}, {"type", "function"}, {"function", std::move(function)}});
}

void transcript::result(std::string_view id, const json::value* content, bool failed) {
  json::object& message = begin("tool");
  message["content"] = (failed ? "[The call failed.]\n" : "") + text_of(content);
  message["tool_call_id"] = id;
}

std::string transcript::text_of(const json::value* content, std::string_view between) {
  if (!content || content->is_null()) return "";
  if (content->is_string()) return std::string(content->get_string());
  if (content->is_object()) return block_text(fields(*content));
  if (!content->is_array()) return json::serialize(*content);
  std::string text;
  for (const json::value& block : content->get_array()) join(text, text_of(&block), between);
  return text;
}

}  // namespace moraine::server
