// From the engine's events and errors to OpenAI's response bodies.
#include <algorithm>
#include <boost/json/serialize.hpp>
#include <ctime>
#include <format>
#include <random>
#include <utility>

#include "moraine/text/utf8.hpp"
#include "openai.hpp"

namespace moraine::server::openai {
namespace {

namespace json = boost::json;

std::string server_sent(const json::object& data) { return "data: " + json::serialize(data) + "\n\n"; }

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return std::format("{}-{:08x}{:08x}{:08x}", prefix, random(), random(), random());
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
  completion_writer(answer_form form, std::string_view id_prefix, std::string_view object_name)
      : form_(std::move(form)),
        envelope_{{"id", random_id(id_prefix)},
                  {"object", object_name},
                  {"created", std::time(nullptr)},
                  {"model", form_.model_id}} {}

  bool streamed() const final { return form_.streamed; }

  std::string write(const delta& piece) final {
    const bool has_news = form_.logprobs || !piece.content.empty() || !piece.reasoning.empty();
    if (has_news) unsent_.push_back(piece);
    return has_news && streamed() ? server_sent(with_unsent(nullptr)) : "";
  }

  std::string write(const summary& totals) final {
    json::object last = with_unsent(totals.reason == finish_reason::length ? "length" : "stop");
    std::string text;
    if (streamed() && form_.usage_chunk) text = server_sent(std::exchange(last, with_choices({})));
    if (!streamed() || form_.usage_chunk) last["usage"] = usage_of(totals);
    last["timings"] = timings_of(totals);
    return streamed() ? text + server_sent(last) + "data: [DONE]\n\n" : json::serialize(last);
  }

  reply fail(const std::exception& failure) final {
    reply refusal = error_reply(failure);
    if (streamed()) refusal.body = "data: " + refusal.body + "\n\n";
    return refusal;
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

  std::string bytes_of(token id) const { return form_.model.detokenize({&id, 1}); }

 private:
  virtual json::object text_of(const std::string& reasoning, const std::string& content) const = 0;
  virtual json::object logprobs_of(std::span<const delta> pieces) = 0;

  json::object with_choices(json::array choices) const {
    json::object document = envelope_;
    document["choices"] = std::move(choices);
    return document;
  }

  json::object with_unsent(json::value finish) {
    const std::vector<delta> pieces = std::exchange(unsent_, {});
    std::string reasoning;
    std::string content;
    for (const delta& piece : pieces) {
      reasoning += piece.reasoning;
      content += piece.content;
    }
    json::value logprobs;
    if (form_.logprobs && !(streamed() && pieces.empty())) logprobs = logprobs_of(pieces);
    return with_choice(text_of(reasoning, content), std::move(logprobs), std::move(finish));
  }

  answer_form form_;
  json::object envelope_;
  std::vector<delta> unsent_;
};

class chat_writer final : public completion_writer {
 public:
  explicit chat_writer(const answer_form& form)
      : completion_writer(form, "chatcmpl", form.streamed ? "chat.completion.chunk" : "chat.completion") {}

  std::string opening() override {
    if (!streamed()) return "";
    return server_sent(
        with_choice({{"delta", json::object{{"role", "assistant"}, {"content", ""}}}}, nullptr, nullptr));
  }

 private:
  json::object text_of(const std::string& reasoning, const std::string& content) const override {
    json::object message;
    if (!streamed()) message["role"] = "assistant";
    if (!streamed() || !content.empty()) message["content"] = content;
    if (!reasoning.empty()) message["reasoning_content"] = reasoning;
    return {{streamed() ? "delta" : "message", std::move(message)}};
  }

  json::object logprobs_of(std::span<const delta> pieces) override {
    json::array entries;
    for (const delta& piece : pieces) {
      json::array alternatives;
      for (const scored_token& other : piece.alternatives) alternatives.emplace_back(entry(other));
      json::object chosen = entry({piece.id, *piece.logprob});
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
  explicit text_writer(const answer_form& form) : completion_writer(form, "cmpl", "text_completion") {}

  std::string opening() override { return ""; }

 private:
  json::object text_of(const std::string& /*reasoning*/, const std::string& content) const override {
    return {{"text", content}};
  }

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

reply make_error(unsigned status, std::string_view reason, json::value param, json::value code) {
  const char* type = status == 503   ? "unavailable_error"
                     : status >= 500 ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  const json::object problem{{"message", detail::to_valid_utf8(reason)},
                             {"type", type},
                             {"param", std::move(param)},
                             {"code", std::move(code)}};
  reply refusal{.status = status, .body = json::serialize(json::object{{"error", problem}})};
  if (status == 429) refusal.headers.emplace_back("Retry-After", "1");
  return refusal;
}

}  // namespace

std::unique_ptr<answer_writer> make_chat_writer(const answer_form& form) { return std::make_unique<chat_writer>(form); }

std::unique_ptr<answer_writer> make_text_writer(const answer_form& form) { return std::make_unique<text_writer>(form); }

reply error_reply(unsigned status, std::string_view reason) { return make_error(status, reason, nullptr, nullptr); }

reply error_reply(const std::exception& failure) {
  const std::string_view reason = failure.what();
  if (const auto* overflow = dynamic_cast<const prompt_too_long*>(&failure)) {
    // Agents know when to compact by this code and by the wording, so the field's name stays out of it.
    return make_error(400, reason.substr(overflow->field().size() + 2), json::string(overflow->field()),
                      "context_length_exceeded");
  }
  if (const auto* mistake = dynamic_cast<const bad_request*>(&failure)) {
    return make_error(400, reason, json::string(mistake->field()), nullptr);
  }
  if (dynamic_cast<const queue_full*>(&failure)) return error_reply(429, reason);
  if (dynamic_cast<const device_lost*>(&failure)) return make_error(503, reason, nullptr, "device_lost");
  return error_reply(500, reason);
}

}  // namespace moraine::server::openai
