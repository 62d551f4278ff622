// From the engine's events and errors to the Messages API's.
#include "api/anthropic/anthropic.hpp"
#include "api/block_writer.hpp"
#include "api/ids.hpp"
#include "api/transcript.hpp"

namespace moraine::server::anthropic {
namespace {

namespace json = boost::json;

const char* stop_reason(const summary& totals) {
  switch (totals.reason) {
    case finish_reason::end_token: return "end_turn";
    case finish_reason::stop_string: return "stop_sequence";
    case finish_reason::tool_calls: return "tool_use";
    case finish_reason::length: break;
  }
  return totals.context_full ? "model_context_window_exceeded" : "max_tokens";
}

/// Clients add the three kinds of input up.
json::object usage_of(const summary& totals) {
  return {{"input_tokens", totals.prompt_tokens - totals.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", totals.cached_tokens},
          {"output_tokens", totals.answer_tokens},
          {"output_tokens_details", json::object{{"thinking_tokens", totals.reasoning_tokens}}}};
}

json::object error_body(const refusal& problem) {
  const unsigned status = problem.status;
  const char* type = status == 401   ? "authentication_error"
                     : status == 403 ? "permission_error"
                     : status == 404 ? "not_found_error"
                     : status == 413 ? "request_too_large"
                     : status == 429 ? "rate_limit_error"
                     : status == 503 ? "overloaded_error"
                     : status >= 500 ? "api_error"
                                     : "invalid_request_error";
  return {{"type", "error"}, {"error", json::object{{"type", type}, {"message", problem.message}}}};
}

class message_writer final : public block_writer {
 public:
  message_writer(const std::string& model_id, const fields& body, int prompt_tokens)
      : block_writer(body.optional<bool>("stream").value_or(false) ? framing::server_sent : framing::document,
                     progress_report(body)),
        hides_thinking_(body.within("thinking").text("display") == "omitted"),
        message_{{"id", random_id("msg_")},  {"type", "message"},      {"role", "assistant"},     {"model", model_id},
                 {"content", json::array()}, {"stop_reason", nullptr}, {"stop_sequence", nullptr}} {
    message_["usage"] = usage_of({.prompt_tokens = prompt_tokens});  // The last event corrects it for what was cached.
  }

  std::string opening() override {
    emit("message_start", {{"message", message_}});
    return flush();
  }

  std::string write(const summary& totals) override {
    end_answer(true);
    message_["stop_reason"] = stop_reason(totals);
    if (totals.reason == finish_reason::stop_string) message_["stop_sequence"] = totals.stop_string;
    message_["usage"] = usage_of(totals);
    if (!streamed()) return json::serialize(message_);
    const json::object ending{{"stop_reason", message_["stop_reason"]}, {"stop_sequence", message_["stop_sequence"]}};
    emit("message_delta", {{"delta", ending}, {"usage", message_["usage"]}});
    emit("message_stop", {});
    return flush();
  }

  reply fail(const std::exception& failure) override {
    const refusal problem = refusal::of(failure);
    if (!streamed()) return error_reply(problem);
    emit("error", error_body(problem));
    return {.status = problem.status, .body = flush()};
  }

 private:
  /// Claude Code counts pings only for a while, and hidden thinking can last far longer.
  void emit_sign_of_life() override {
    json::object ping;
    progress().add_prompt_to(ping);
    emit("ping", ping);
    if (open_block() && open_block()->type == block::kind::reasoning) emit_delta("thinking_delta", "thinking", "");
  }

  void open(const block& empty) override {
    switch (empty.type) {
      case block::kind::reasoning: block_ = {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}}; break;
      case block::kind::text: block_ = {{"type", "text"}, {"text", ""}}; break;
      case block::kind::call:
        block_ = {{"type", "tool_use"}, {"id", random_id("toolu_")}, {"name", empty.name}, {"input", json::object()}};
        break;
    }
    emit("content_block_start", {{"index", index_}, {"content_block", block_}});
  }

  void grow(const block& grown, std::string_view added) override {
    if (grown.type == block::kind::text) emit_delta("text_delta", "text", added);
    if (grown.type == block::kind::call) emit_delta("input_json_delta", "partial_json", added);
    if (grown.type == block::kind::reasoning && !hides_thinking_) emit_delta("thinking_delta", "thinking", added);
  }

  void close(const block& last, bool whole) override {
    if (last.type == block::kind::text) {
      block_["text"] = last.text;
    } else if (last.type == block::kind::reasoning) {
      const std::string signature = seal(hides_thinking_ ? last.text : "");
      block_["thinking"] = hides_thinking_ ? "" : last.text;
      block_["signature"] = signature;
      emit_delta("signature_delta", "signature", signature);
    } else if (whole) {
      block_["input"] = call_arguments(last.text);
    } else if (last.text.empty()) {
      emit_delta("input_json_delta", "partial_json", "{");  // No text at all would pass for no arguments.
    }
    emit("content_block_stop", {{"index", index_++}});
    if (whole) message_["content"].get_array().emplace_back(std::move(block_));  // Half a call has no form there.
  }

  void emit_delta(const char* type, std::string_view name, std::string_view text) {
    json::object change{{"type", type}};
    change[name] = text;
    emit("content_block_delta", {{"index", index_}, {"delta", std::move(change)}});
  }

  bool hides_thinking_;
  json::object message_;
  json::object block_;
  int index_ = 0;
};

}  // namespace

std::unique_ptr<answer_writer> make_writer(const std::string& model_id, const fields& body, int prompt_tokens) {
  return std::make_unique<message_writer>(model_id, body, prompt_tokens);
}

reply error_reply(const refusal& problem) { return problem.with_body(error_body(problem)); }

}  // namespace moraine::server::anthropic
