// From OpenAI's request bodies to the engine's request.
#include <utility>

#include "moraine/core/quote.hpp"
#include "openai.hpp"

namespace moraine::server::openai {
namespace {

namespace json = boost::json;

/// llama.cpp's and vLLM's clients send -1 for "off".
std::optional<int> read_top_k(const fields& body) {
  const auto top_k = body.optional<int>("top_k");
  return top_k == -1 ? 0 : top_k;
}

/// Any 64 bits, signed or not. -1 asks for a random seed, as in llama.cpp.
std::optional<std::uint64_t> read_seed(const fields& body) {
  const auto* seed = body.find("seed");
  if (!seed || *seed == -1) return std::nullopt;
  return seed->is_int64() ? static_cast<std::uint64_t>(seed->get_int64()) : body.required<std::uint64_t>("seed");
}

std::optional<int> read_max_tokens(const fields& body) {
  for (const auto* name : {"max_completion_tokens", "max_tokens", "n_predict"}) {
    const auto limit = body.optional<int>(name);
    if (!limit || (*limit == -1 && name == std::string_view("n_predict"))) continue;
    if (*limit < 0) body.refuse(name, detail::message("must be 0 or more, not ", *limit));
    return limit;
  }
  return std::nullopt;
}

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
  body.only_default("json_schema", nullptr);
  body.only_default("audio", nullptr);
  body.only_default("continue_final_message", false);
  body.only_default("tools", json::array());
  body.only_default("functions", json::array());
  if (const auto* bias = body.find("logit_bias"); bias && *bias != json::array()) {
    body.only_default("logit_bias", json::object());
  }
  for (const auto* name : {"tool_choice", "function_call"}) {
    if (const auto* choice = body.find(name); choice && *choice != "auto") body.only_default(name, "none");
  }
  if (const auto format = body.optional<fields>("response_format");
      format && format->required<std::string>("type") != "text") {
    body.refuse("response_format", "only the type \"text\" is supported");
  }
}

/// What both APIs share: all but the prompt and `logprobs`.
request read_request(const fields& body) {
  refuse_missing_features(body);
  return {.sampling = read_sampling(body),
          .max_tokens = read_max_tokens(body),
          .stop = read_stop(body),
          .ignore_eos = body.optional<bool>("ignore_eos").value_or(false)};
}

answer_form read_form(const engine& model, const std::string& model_id, const fields& body, const request& wanted) {
  const auto stream_options = body.optional<fields>("stream_options");
  return {.model = model,
          .model_id = model_id,
          .streamed = body.optional<bool>("stream").value_or(false),
          .usage_chunk = stream_options && stream_options->optional<bool>("include_usage").value_or(false),
          .logprobs = wanted.logprobs.has_value()};
}

/// Parts are joined with nothing between them, as the templates that accept parts do.
std::string read_content(const fields& message) {
  const auto* content = message.find("content");
  if (!content || content->is_string()) return message.required<std::string>("content");
  if (!content->is_array()) message.refuse("content", "must be a string or an array of parts");
  std::string text;
  for (const fields& part : message.required<std::vector<fields>>("content")) {
    if (const auto type = part.required<std::string>("type"); type != "text") {
      part.refuse("type", detail::message(detail::quote(type), " is not supported; only text is"));
    }
    text += part.required<std::string>("text");
  }
  return text;
}

json::object read_message(const fields& message) {
  std::string role = message.required<std::string>("role");
  if (role == "developer") role = "system";
  if (role != "system" && role != "user" && role != "assistant") {
    message.refuse("role",
                   detail::message(detail::quote(role), " is not supported; use system, developer, user or assistant"));
  }
  message.only_default("tool_calls", json::array());
  message.only_default("function_call", nullptr);

  const bool silent = role == "assistant" && !message.find("content");  // It ended while still reasoning.
  json::object turn{{"role", role}, {"content", silent ? "" : read_content(message)}};
  for (const auto* name : {"reasoning_content", "name"}) {
    if (const auto text = message.optional<std::string>(name)) turn[name] = *text;
  }
  return turn;
}

json::object read_template_variables(const fields& body) {
  json::object variables;
  if (const auto effort = body.optional<std::string>("reasoning_effort"); effort == "none") {
    variables["enable_thinking"] = false;
  } else if (effort) {
    variables["reasoning_effort"] = *effort;
  }
  if (const auto given = body.optional<fields>("chat_template_kwargs")) {
    for (const auto* name : {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}) {
      if (given->object().contains(name)) given->refuse(name, "is set by the server");
    }
    for (const auto& [name, value] : given->object()) variables[name] = value;
  }
  return variables;
}

conversation read_conversation(const fields& body) {
  conversation talk{.variables = read_template_variables(body)};
  for (const fields& message : body.required<std::vector<fields>>("messages")) {
    talk.messages.emplace_back(read_message(message));
  }
  if (talk.messages.empty()) body.refuse("messages", "must have at least one message");
  return talk;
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

sampling read_sampling(const fields& body) {
  return {
      .repetition_penalty = body.optional<float>(body.find("repeat_penalty") ? "repeat_penalty" : "repetition_penalty"),
      .presence_penalty = body.optional<float>("presence_penalty"),
      .frequency_penalty = body.optional<float>("frequency_penalty"),
      .temperature = body.optional<float>("temperature"),
      .top_k = read_top_k(body),
      .top_p = body.optional<float>("top_p"),
      .min_p = body.optional<float>("min_p"),
      .seed = read_seed(body)};
}

answer complete_chat(engine& model, const std::string& model_id, const fields& body) {
  request wanted = read_request(body);
  wanted.prompt = read_conversation(body);
  wanted.logprobs = read_chat_logprobs(body);
  auto writer = make_chat_writer(read_form(model, model_id, body, wanted));
  return {model.generate(wanted), std::move(writer)};
}

answer complete_text(engine& model, const std::string& model_id, const fields& body) {
  request wanted = read_request(body);
  wanted.prompt = read_prompt(body);
  wanted.logprobs = body.optional<int>("logprobs");
  auto writer = make_text_writer(read_form(model, model_id, body, wanted));
  return {model.generate(wanted), std::move(writer)};
}

}  // namespace moraine::server::openai
