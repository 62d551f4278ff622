// From Ollama's request bodies to the engine's request.
#include <array>
#include <utility>

#include "api/field_table.hpp"
#include "api/ollama/ollama.hpp"
#include "api/openai/openai.hpp"
#include "api/raw_prompt.hpp"
#include "api/settings.hpp"

namespace moraine::server::ollama {
namespace {

namespace json = boost::json;

/// Null if there is no such member.
json::value take(json::object& owner, std::string_view name) {
  json::value found = std::move(owner[name]);
  owner.erase(name);
  return found;
}

void translate_format(json::object& body) {
  json::value format = take(body, "format");
  if (format == "json" || format.is_object()) {
    body["response_format"] = json::object{{"type", "json_object"}};
    if (format.is_object()) body["json_schema"] = std::move(format);
  } else if (!format.is_null() && format != "") {
    throw bad_request("format", "must be \"json\" or a JSON schema");
  }
}

/// Unless it is raw or fills in, a prompt is a chat's one question.
void translate_prompt(json::value& document) {
  const fields given(document);
  for (const char* name : {"prompt", "system", "suffix"}) given.optional<std::string>(name);
  const bool is_raw = given.optional<bool>("raw") == true || !given.text("suffix").empty();
  const bool has_images = given.find("images") && *given.find("images") != json::array();
  json::object& body = document.get_object();
  body.erase("messages");
  json::value system = take(body, "system");
  if (body["prompt"].is_null()) body["prompt"] = "";
  if (is_raw) return;

  json::value prompt = take(body, "prompt"), images = take(body, "images");
  json::array messages;
  if (prompt == "" && !has_images) return;
  if (!system.is_null()) messages.emplace_back(json::object{{"role", "system"}, {"content", std::move(system)}});
  messages.emplace_back(json::object{{"role", "user"}, {"content", std::move(prompt)}});
  if (has_images) messages.back().get_object()["images"] = std::move(images);
  body["messages"] = std::move(messages);
}

/// Ollama's own client leaves out a text that is empty.
void translate_messages(json::object& body) {
  body.erase("prompt");
  body.emplace("prefill_assistant", true);
  json::array* messages = body["messages"].if_array();
  if (!messages) return;
  for (json::value& each : *messages) {
    if (each.is_object()) each.get_object().emplace("content", "");
  }
}

std::pair<request, answer_rules> read_raw(const service& served, const fields& body) {
  field_rules::ollama_raw.check(body);
  request wanted = read_request(served, body);
  wanted.logprobs = openai::read_chat_logprobs(body);
  const std::string_view suffix = body.text("suffix");
  wanted.prompt = suffix.empty() ? read_prompts(served, body).front().tokens
                                 : fill_in_prompt(served, "suffix", body.text("prompt"), suffix, {}, wanted);
  return {std::move(wanted), answer_rules{.format = read_answer_format(body)}};
}

std::pair<request, answer_rules> read_with_template(const service& served, const fields& body) {
  field_rules::ollama_chat.check(body);
  return openai::read_chat(served, body);
}

}  // namespace

json::value translate(json::value document, form asked) {
  fields(document).optional<fields>("options");
  json::object& body = document.get_object();
  if (json::value options = take(body, "options"); options.is_object()) {
    for (auto& member : options.get_object()) {
      body.emplace(member.key() == "num_predict" ? "n_predict" : member.key(), std::move(member.value()));
    }
  }
  if (body["stream"].is_null()) body["stream"] = true;
  translate_format(body);
  asked == form::chat ? translate_messages(body) : translate_prompt(document);
  return document;
}

purpose purpose_of(const fields& body) {
  const json::value* messages = body.find("messages");
  if ((messages && *messages != json::array()) || !body.text("prompt").empty() || !body.text("suffix").empty()) {
    return purpose::answer;
  }
  const json::value* stay = body.find("keep_alive");
  constexpr std::array no_time{"0", "0s", "0m", "0h"};
  const bool leaves = (stay && stay->is_number() && stay->to_number<double>() == 0) ||
                      std::ranges::count(no_time, body.text("keep_alive")) > 0;
  return leaves ? purpose::unload : purpose::load;
}

answer respond(const service& served, const fields& body, form asked) {
  auto [wanted, rules] = body.find("messages") ? read_with_template(served, body) : read_raw(served, body);
  choice_form shape = read_choice_form(served, body, 1);
  shape.logprobs = wanted.logprobs.has_value();
  shape.whole_calls = true;
  auto writer = make_writer(shape, asked);
  std::vector<generation> choices;
  writer->submit(wanted, rules, choices);
  header_list headers;
  if (shape.streamed) headers.emplace_back("Content-Type", "application/x-ndjson");
  return {std::move(choices), std::move(writer), std::move(headers)};
}

}  // namespace moraine::server::ollama
