// From the engine's events and errors to OpenAI's response bodies.
#include <algorithm>
#include <boost/json/serialize.hpp>
#include <ctime>
#include <format>
#include <utility>

#include "api/openai/openai.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server::openai {
namespace {

namespace json = boost::json;

std::string server_sent(const json::object& data) { return "data: " + json::serialize(data) + "\n\n"; }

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

json::object timings_of(const summary& totals) {
  const auto milliseconds_each = [](double rate) { return rate > 0 ? 1000 / rate : 0; };
  return {{"cache_n", totals.cached_tokens},
          {"prompt_n", totals.prompt_tokens - totals.cached_tokens},
          {"prompt_ms", 1000 * totals.prompt_time.count()},
          {"prompt_per_token_ms", milliseconds_each(totals.prompt_rate())},
          {"prompt_per_second", totals.prompt_rate()},
          {"predicted_n", totals.answer_tokens},
          {"predicted_ms", 1000 * totals.answer_time.count()},
          {"predicted_per_token_ms", milliseconds_each(totals.answer_rate())},
          {"predicted_per_second", totals.answer_rate()}};
}

/// The envelope of both APIs. A chunk's choice holds the deltas since the last chunk, and a whole answer's holds all.
class completion_writer : public answer_writer {
 public:
  completion_writer(const answer_form& form, std::string_view id_prefix, std::string_view object_name)
      : form_(form),
        envelope_{{"id", random_id(id_prefix)},
                  {"object", object_name},
                  {"created", std::time(nullptr)},
                  {"model", form_.served.model_id}} {}

  bool streamed() const final { return form_.streamed; }

  std::string opening() final {
    if (!streamed()) return "";
    return first_chunk() + progress_chunk({.total = form_.prompt_tokens});
  }

  std::string keep_alive(const prompt_progress& now) final {
    const std::string chunk = progress_chunk(now);
    return chunk.empty() ? answer_writer::keep_alive(now) : chunk;
  }

  std::string write(const delta& piece) final {
    form_.progress.end();
    const bool has_news = form_.logprobs || !piece.content.empty() || !piece.reasoning.empty() || !piece.calls.empty();
    if (has_news) unsent_.push_back(piece);
    return has_news && streamed() ? server_sent(with_unsent(nullptr)) : "";
  }

  std::string write(const summary& totals) final {
    json::object last = with_unsent(finish_of(totals));
    std::string text;
    if (streamed() && form_.usage_chunk) text = server_sent(std::exchange(last, with_choices({})));
    if (!streamed() || form_.usage_chunk) last["usage"] = usage_of(totals);
    last["timings"] = timings_of(totals);
    return streamed() ? text + server_sent(last) + "data: [DONE]\n\n" : json::serialize(last);
  }

  reply fail(const std::exception& failure) final {
    reply refused = error_reply(refusal::of(failure));
    if (streamed()) refused.body = "data: " + refused.body + "\n\n";
    return refused;
  }

 protected:
  json::object with_choice(json::object choice, json::value logprobs, json::value finish) const {
    choice["index"] = 0;
    choice["logprobs"] = std::move(logprobs);
    choice["finish_reason"] = std::move(finish);
    json::array choices;
    choices.emplace_back(std::move(choice));
    return with_choices(std::move(choices));
  }

  std::string bytes_of(token id) const { return form_.served.model.detokenize({&id, 1}); }

 private:
  virtual std::string first_chunk() const { return ""; }
  virtual json::object text_of(const delta& joined) const = 0;
  virtual json::object logprobs_of(std::span<const delta> pieces) = 0;

  json::object with_choices(json::array choices) const {
    json::object document = envelope_;
    document["choices"] = std::move(choices);
    return document;
  }

  std::string progress_chunk(const prompt_progress& now) const {
    json::object chunk = with_choice(text_of({}), nullptr, nullptr);
    return form_.progress.add_to(chunk, now) ? server_sent(chunk) : "";
  }

  json::object with_unsent(json::value finish) {
    const std::vector<delta> pieces = std::exchange(unsent_, {});
    delta joined;
    for (const delta& piece : pieces) {
      joined.reasoning += piece.reasoning;
      joined.content += piece.content;
      for (const call_piece& call : piece.calls) {
        if (joined.calls.empty() || joined.calls.back().index != call.index) {
          joined.calls.push_back(call);
        } else {
          joined.calls.back().arguments += call.arguments;
        }
      }
    }
    json::value logprobs;
    if (form_.logprobs && !(streamed() && pieces.empty())) logprobs = logprobs_of(pieces);
    return with_choice(text_of(joined), std::move(logprobs), std::move(finish));
  }

  answer_form form_;
  json::object envelope_;
  std::vector<delta> unsent_;
};

class chat_writer final : public completion_writer {
 public:
  explicit chat_writer(const answer_form& form)
      : completion_writer(form, "chatcmpl-", form.streamed ? "chat.completion.chunk" : "chat.completion") {}

 private:
  std::string first_chunk() const override {
    return server_sent(
        with_choice({{"delta", json::object{{"role", "assistant"}, {"content", ""}}}}, nullptr, nullptr));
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

  json::object logprobs_of(std::span<const delta> pieces) override {
    json::array entries;
    for (const delta& piece : pieces) {
      json::array alternatives;
      for (const scored_token& other : piece.alternatives) alternatives.emplace_back(entry(other));
      json::object chosen = entry(scored_token{piece.id, *piece.logprob});
      chosen["top_logprobs"] = std::move(alternatives);
      entries.emplace_back(std::move(chosen));
    }
    return {{"content", std::move(entries)}};
  }

  json::object entry(scored_token scored) const {
    const std::string bytes = bytes_of(scored.id);
    json::array numbers;
    for (const char byte : bytes) numbers.emplace_back(static_cast<unsigned char>(byte));
    return {{"id", scored.id},
            {"token", detail::to_valid_utf8(bytes)},
            {"logprob", scored.logprob},
            {"bytes", std::move(numbers)}};
  }
};

class text_writer final : public completion_writer {
 public:
  explicit text_writer(const answer_form& form) : completion_writer(form, "cmpl-", "text_completion") {}

 private:
  json::object text_of(const delta& joined) const override { return {{"text", joined.content}}; }

  json::object logprobs_of(std::span<const delta> pieces) override {
    json::array ids, names, logprobs, alternatives, offsets;
    for (const delta& piece : pieces) {
      json::object likeliest;
      for (const scored_token& other : piece.alternatives) likeliest.emplace(name_of(other.id), other.logprob);
      ids.emplace_back(piece.id);
      names.emplace_back(name_of(piece.id));
      logprobs.emplace_back(*piece.logprob);
      alternatives.emplace_back(std::move(likeliest));
      offsets.emplace_back(characters_);
      characters_ += std::ranges::count_if(piece.content, [](char byte) { return (byte & 0xC0) != 0x80; });
    }
    return {{"token_ids", std::move(ids)},
            {"tokens", std::move(names)},
            {"token_logprobs", std::move(logprobs)},
            {"top_logprobs", std::move(alternatives)},
            {"text_offset", std::move(offsets)}};
  }

  /// Names are keys here, so parts of characters are written out in OpenAI's way, which keeps them distinct.
  std::string name_of(token id) const {
    std::string bytes = bytes_of(id);
    if (detail::to_valid_utf8(bytes) == bytes) return bytes;
    std::string name = "bytes:";
    for (const char byte : bytes) name += std::format("\\x{:02x}", static_cast<unsigned char>(byte));
    return name;
  }

  std::int64_t characters_ = 0;  ///< Of the answer so far.
};

}  // namespace

std::unique_ptr<answer_writer> make_chat_writer(const answer_form& form) { return std::make_unique<chat_writer>(form); }

std::unique_ptr<answer_writer> make_text_writer(const answer_form& form) { return std::make_unique<text_writer>(form); }

json::object error_of(const refusal& problem) {
  const auto or_null = [](const std::string& text) { return text.empty() ? json::value() : json::value(text); };
  const unsigned status = problem.status;
  const char* type = status == 503   ? "unavailable_error"
                     : status >= 500 ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  return {{"message", problem.message},
          {"type", type},
          {"param", or_null(problem.field)},
          {"code", or_null(status == 401 ? "invalid_api_key" : problem.code)}};
}

reply error_reply(const refusal& problem) { return problem.with_body({{"error", error_of(problem)}}); }

}  // namespace moraine::server::openai
