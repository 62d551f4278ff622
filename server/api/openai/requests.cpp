// From OpenAI's request bodies to the engine's request.
#include <utility>

#include "api/openai/openai.hpp"
#include "api/toolbox.hpp"
#include "api/transcript.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server::openai {
namespace {

namespace json = boost::json;

std::vector<std::string> read_stop(const fields& body) {
  const auto* stop = body.find("stop");
  if (!stop) return {};
  if (stop->is_array()) return body.required<std::vector<std::string>>("stop");
  if (!stop->is_string()) body.refuse("stop", "must be a string or an array of strings");
  return {body.required<std::string>("stop")};
}

/// Ignoring any of these would give an answer other than the one asked for.
void refuse_missing_features(const fields& body) {
  body.only_default("n", 1);
  body.only_default("best_of", 1);
  body.only_default("echo", false);
  body.only_default("suffix", "");
  body.only_default("grammar", "");
  body.only_default("audio", nullptr);
  body.only_default("functions", json::array());
  if (const auto* bias = body.find("logit_bias"); bias && *bias != json::array()) {
    body.only_default("logit_bias", json::object());
  }
  if (body.text("function_call") != "auto") body.only_default("function_call", "none");
}

/// What both APIs share: all but the prompt, the tools and `logprobs`.
request read_completion(const fields& body) {
  refuse_missing_features(body);
  request wanted = read_request(body, {"max_completion_tokens", "max_tokens", "n_predict"});
  wanted.stop = read_stop(body);
  return wanted;
}

std::optional<json_format> read_answer_format(const fields& body) {
  const auto schema = body.optional<fields>("json_schema");  // llama.cpp's.
  if (schema) return json_format{.schema = schema->object(), .strict = false, .field = "json_schema"};
  return read_format(body, "response_format");
}

using writer_maker = std::unique_ptr<answer_writer> (*)(const answer_form&);

answer submit(const service& served, const fields& body, request wanted, answer_rules rules, writer_maker make_writer) {
  const auto stream_options = body.optional<fields>("stream_options");
  answer_form form{.served = served,
                   .progress = progress_report(body),
                   .streamed = body.optional<bool>("stream").value_or(false),
                   .usage_chunk = stream_options && stream_options->optional<bool>("include_usage").value_or(false),
                   .logprobs = wanted.logprobs.has_value()};
  rules.format = read_answer_format(body);
  generation events = served.submit(std::move(wanted), rules);
  form.prompt_tokens = events.progress().total;
  return {std::move(events), make_writer(form)};
}

void add_call(const json::value& given, transcript& history) {
  if (!given.is_object()) return;
  const fields call(given);
  const fields details = call.within("function").within("custom");
  const json::value* arguments = details.find("arguments");
  json::value custom;
  if (call.text("type") == "custom") arguments = &(custom = tool::custom_arguments(details.text("input")));
  history.call(call.text("id"), details.text("name"), arguments);
}

void add_message(const fields& message, transcript& history) {
  const std::string role = transcript::role_of(message);
  const json::value* content = transcript::content_of(message);
  if (role == "tool") return history.result(message.text("tool_call_id"), content);
  // Parts are joined with nothing between them, as the templates that accept parts do.
  if (role == "system") return history.say(role, transcript::text_of(content, ""));

  json::object& turn = history.begin(role);
  if (message.find("name")) turn["name"] = message.text("name");
  if (role == "assistant")
    history.reason(message.text(message.find("reasoning_content") ? "reasoning_content" : "reasoning"));
  history.add(role, content, "");
  if (role != "assistant") return;
  if (!content) history.say(role, message.text("refusal"));
  if (const auto* call = message.find("function_call")) add_call(*call, history);
  if (const auto* calls = message.find("tool_calls"); calls && calls->is_array()) {
    for (const json::value& call : calls->get_array()) add_call(call, history);
  }
}

conversation read_conversation(const fields& body) {
  conversation talk = read_template_settings(body);
  if (body.within("reasoning").find("effort")) talk.effort = read_effort(body.within("reasoning"), "effort");
  transcript history;
  for (const fields& message : body.required<std::vector<fields>>("messages")) add_message(message, history);
  talk.messages = std::move(history).messages();
  if (talk.messages.empty()) body.refuse("messages", "must have at least one message");
  talk.continue_last = body.optional<bool>("continue_final_message").value_or(false);
  if (talk.continue_last && fields(talk.messages.back()).text("role") != "assistant") {
    body.refuse("continue_final_message", "needs the last message to be the assistant's");
  }
  return talk;
}

/// An answer here has no form for a call of the other kinds.
toolbox read_tools(const fields& body) {
  for (const fields& definition : body.optional<std::vector<fields>>("tools").value_or(std::vector<fields>())) {
    if (const auto type = definition.text("type"); type == "custom" || type == "namespace") {
      definition.refuse("type", detail::quote(type) + " is supported only in the Responses API");
    }
  }
  toolbox tools;
  tools.add_listed(body);
  return tools;
}

std::optional<int> read_chat_logprobs(const fields& body) {
  const int alternatives = body.optional<int>("top_logprobs").value_or(0);
  if (alternatives < 0 || alternatives > request::max_logprobs) {
    body.refuse("top_logprobs", detail::message("must be from 0 to ", request::max_logprobs, ", not ", alternatives));
  }
  if (body.optional<bool>("logprobs").value_or(false)) return alternatives;
  if (alternatives > 0) body.refuse("top_logprobs", "needs logprobs to be true");
  return std::nullopt;
}

decltype(request::prompt) read_prompt(const fields& body) {
  const auto* prompt = body.find("prompt");
  if (!prompt || prompt->is_string()) return body.required<std::string>("prompt");
  if (!prompt->is_array()) body.refuse("prompt", "must be a string or an array of token ids");

  // A list of prompts is a batch, and some clients send even a single prompt that way.
  const json::array& list = prompt->get_array();
  if (list.empty() || !(list[0].is_string() || list[0].is_array())) return body.required<std::vector<token>>("prompt");
  if (list.size() > 1) body.refuse("prompt", "several prompts in one request are not supported");
  if (list[0].is_string()) return body.required<std::vector<std::string>>("prompt").front();
  return body.required<std::vector<std::vector<token>>>("prompt").front();
}

}  // namespace

answer complete_chat(const service& served, const fields& body) {
  request wanted = read_completion(body);
  wanted.prompt = read_conversation(body);
  wanted.logprobs = read_chat_logprobs(body);
  answer_rules rules = read_tools(body).offer(body, wanted);
  return submit(served, body, std::move(wanted), std::move(rules), make_chat_writer);
}

answer complete_text(const service& served, const fields& body) {
  body.only_default("tools", json::array());
  if (body.text("tool_choice") != "auto") body.only_default("tool_choice", "none");
  request wanted = read_completion(body);
  wanted.prompt = read_prompt(body);
  wanted.logprobs = body.optional<int>("logprobs");
  return submit(served, body, std::move(wanted), {}, make_text_writer);
}

}  // namespace moraine::server::openai
