// From the engine's events and errors to OpenAI's response bodies.
#include <ctime>
#include <format>
#include <utility>

#include "api/ids.hpp"
#include "api/openai/openai.hpp"
#include "moraine/text/utf8.hpp"
#include "options/version.hpp"

namespace moraine::server::openai {
namespace {

namespace json = boost::json;

const char* finish_of(const summary& totals) {
  if (totals.reason == finish_reason::tool_calls) return "tool_calls";
  return totals.reason == finish_reason::length ? "length" : "stop";
}

json::object usage_of(const summary& totals) {
  return {{"prompt_tokens", totals.prompt_tokens},
          {"completion_tokens", totals.answer_tokens},
          {"total_tokens", totals.prompt_tokens + totals.answer_tokens},
          {"prompt_tokens_details", json::object{{"cached_tokens", totals.cached_tokens}}},
          {"completion_tokens_details", json::object{{"reasoning_tokens", totals.reasoning_tokens}}}};
}

/// The envelope of both APIs.
class completion_writer : public choice_writer {
 protected:
  completion_writer(const choice_form& form, std::string_view id_prefix, std::string_view object_name)
      : choice_writer(form),
        envelope_{
            {"id", random_id(id_prefix)},
            {"object", object_name},
            {"created", std::time(nullptr)},
            {"model", form.served.model_id},
            {"system_fingerprint", form.served.like_llama ? llama_build_name() : "moraine-" + std::string(version)}} {}

  json::object with_choices(json::array choices) const {
    json::object document = envelope_;
    document["choices"] = std::move(choices);
    return document;
  }

 private:
  virtual json::object text_of(const delta& joined) const = 0;

  /// Adds what llama.cpp's clients read there to the document, or to a chunk.
  virtual void add_extras(json::object& document, const std::vector<choice_news>& news) const = 0;
  virtual json::object logprobs_of(const choice_news& news, lazy_json& lists) const = 0;

  json::value tell(const std::vector<choice_news>& news, lazy_json& lists) const final {
    json::array choices;
    for (const choice_news& each : news) {
      json::object& told = choices.emplace_back(text_of(each.joined)).get_object();
      const bool has_scores = form().logprobs && !(streamed() && each.tokens->empty());
      told["index"] = each.index;
      told["logprobs"] = has_scores ? json::value(logprobs_of(each, lists)) : json::value();
      told["finish_reason"] = each.totals ? json::value(finish_of(*each.totals)) : json::value();
    }
    json::object document = with_choices(std::move(choices));
    add_extras(document, news);
    if (!streamed()) {
      document["usage"] = usage_of(sum());
      document["timings"] = timings_of(sum());
    }
    return document;
  }

  std::string close(json::value last) const final {
    std::string text;
    if (form().usage_chunk) {
      text = framed(std::exchange(last, with_choices({})));
      last.get_object()["usage"] = usage_of(sum());
    }
    last.get_object()["timings"] = timings_of(sum());
    return text + framed(last) + "data: [DONE]\n\n";
  }

  json::object envelope_;
};

class chat_writer final : public completion_writer {
 public:
  chat_writer(const choice_form& form, std::optional<std::string> prompt)
      : completion_writer(form, "chatcmpl-", form.streamed ? "chat.completion.chunk" : "chat.completion"),
        prompt_(std::move(prompt)) {}

 private:
  void add_extras(json::object& document, const std::vector<choice_news>& news) const override {
    const bool ends_first_choice = news.front().index == 0 && news.front().totals;
    if (prompt_ && ends_first_choice) document["__verbose"] = json::object{{"prompt", *prompt_}};
  }

  std::string first_chunk(std::size_t index) const override {
    json::array choices;
    const json::value no_text = form().served.like_llama ? json::value() : json::value("");
    choices.emplace_back(json::object{{"delta", json::object{{"role", "assistant"}, {"content", no_text}}},
                                      {"index", index},
                                      {"logprobs", nullptr},
                                      {"finish_reason", nullptr}});
    return framed(with_choices(std::move(choices)));
  }

  json::object text_of(const delta& joined) const override {
    json::object message;
    if (!streamed()) message = {{"role", "assistant"}, {"content", nullptr}};
    if (!joined.content.empty() || (!streamed() && joined.calls.empty())) message["content"] = joined.content;
    if (!joined.reasoning.empty()) message["reasoning_content"] = joined.reasoning;
    json::array calls;
    for (const call_piece& call : joined.calls) calls.emplace_back(entry(call));
    if (!calls.empty()) message["tool_calls"] = std::move(calls);
    return {{streamed() ? "delta" : "message", std::move(message)}};
  }

  json::object entry(const call_piece& call) const {
    json::object described, function;
    if (streamed()) described["index"] = call.index;
    if (!call.name.empty()) {
      described["id"] = random_id("call_");
      described["type"] = "function";
      function["name"] = call.name;
    }
    function["arguments"] = call.arguments;
    described["function"] = std::move(function);
    return described;
  }

  json::object logprobs_of(const choice_news& news, lazy_json& lists) const override {
    return {{"content", scores_of(news, lists)}};
  }

  std::optional<std::string> prompt_;
};

/// Names are keys here, so parts of characters are written out in OpenAI's way, which keeps them distinct.
std::string name_of(const engine& model, token id) {
  std::string bytes = model.detokenize({&id, 1});
  if (detail::to_valid_utf8(bytes) == bytes) return bytes;
  std::string name = "bytes:";
  for (const char byte : bytes) name += std::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return name;
}

class text_writer final : public completion_writer {
 public:
  text_writer(const choice_form& form, bool adds_content)
      : completion_writer(form, "cmpl-", "text_completion"), adds_content_(adds_content) {}

 private:
  void add_extras(json::object& document, const std::vector<choice_news>& news) const override {
    if (!adds_content_ || news.size() != 1) return;
    document["content"] = news.front().joined.content;
    document["stop"] = news.front().totals.has_value();
  }

  json::object text_of(const delta& joined) const override { return {{"text", joined.content}}; }

  /// An echoed prompt's first token has no score.
  json::object logprobs_of(const choice_news& news, lazy_json& lists) const override {
    const auto column = [&](auto entry) {
      return lists.list(news.tokens->size(),
                        [entry, tokens = news.tokens](std::size_t i) { return json::value(entry((*tokens)[i])); });
    };
    const auto likeliest = [&model = form().served.model](const told_token& told) {
      json::object scores;
      for (const scored_token& other : told.alternatives) scores.emplace(name_of(model, other.id), other.logprob);
      return told.logprob ? json::value(std::move(scores)) : json::value();
    };
    return {
        {"token_ids", column([](const told_token& told) { return told.id; })},
        {"tokens", column([&model = form().served.model](const told_token& told) { return name_of(model, told.id); })},
        {"token_logprobs",
         column([](const told_token& told) { return told.logprob ? json::value(*told.logprob) : json::value(); })},
        {"top_logprobs", column(likeliest)},
        {"text_offset", column([](const told_token& told) { return told.offset; })}};
  }

  bool adds_content_;
};

}  // namespace

std::unique_ptr<choice_writer> make_chat_writer(const choice_form& form, std::optional<std::string> prompt) {
  return std::make_unique<chat_writer>(form, std::move(prompt));
}

std::unique_ptr<choice_writer> make_text_writer(const choice_form& form, bool adds_content) {
  return std::make_unique<text_writer>(form, adds_content);
}

json::object error_of(const refusal& problem) {
  const auto or_null = [](const std::string& text) { return text.empty() ? json::value() : json::value(text); };
  const unsigned status = problem.status;
  const char* type = status == 503   ? "unavailable_error"
                     : status == 501 ? "not_supported_error"
                     : status >= 500 ? "server_error"
                     : status == 429 ? "rate_limit_error"
                     : status == 401 ? "authentication_error"
                                     : "invalid_request_error";
  return {{"message", problem.message},
          {"type", type},
          {"param", or_null(problem.field)},
          {"code", or_null(status == 401 ? "invalid_api_key" : problem.code)}};
}

reply error_reply(const refusal& problem) { return problem.with_body({{"error", error_of(problem)}}); }

}  // namespace moraine::server::openai
