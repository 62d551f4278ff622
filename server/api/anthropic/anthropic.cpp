#include "api/anthropic/anthropic.hpp"

#include "api/block_writer.hpp"
#include "api/toolbox.hpp"
#include "api/transcript.hpp"

namespace moraine::server::anthropic {
namespace {

namespace json = boost::json;

/// The tools that blocks of a message bring with them.
void add_tools_in(const json::value* content, toolbox& tools) {
  if (!content || !content->is_array()) return;
  json::array definitions;
  for (const json::value& each : content->get_array()) {
    if (!each.is_object() || fields(each).text("type") != "tool_addition") continue;
    if (const auto* definition = fields(each).within("tool").find("definition")) definitions.push_back(*definition);
  }
  const json::value list = std::move(definitions);
  tools.add_lenient(&list);
}

/// A last turn of the assistant's is one to carry on, unless it ends in calls. An empty one says nothing.
void settle_last_turn(conversation& talk) {
  if (talk.messages.empty()) return;
  const fields last(talk.messages.back());
  if (last.text("role") != "assistant" || last.find("tool_calls")) return;
  talk.continue_last = !last.text("content").empty();
  if (!talk.continue_last) talk.messages.pop_back();
}

conversation read_conversation(const fields& body, toolbox& tools) {
  conversation talk = read_template_settings(body);
  const auto take_effort = [&](const fields& owner) {
    const auto output = owner.optional<fields>("output_config");
    if (const auto effort = output ? read_effort(*output, "effort") : std::nullopt) talk.effort = effort;
  };
  if (talk.effort == reasoning_effort::none) talk.effort.reset();  // Here only `thinking` decides that.
  take_effort(body);

  transcript history;
  history.add("system", body.find("system"));
  for (const fields& message : body.required<std::vector<fields>>("messages")) {
    history.add(transcript::role_of(message), transcript::content_of(message));
    add_tools_in(message.find("content"), tools);
    take_effort(message);
  }
  talk.messages = std::move(history).messages();
  settle_last_turn(talk);
  if (talk.messages.empty()) body.refuse("messages", "must have at least one message that is not empty");

  const auto thinking = body.optional<fields>("thinking");
  if (!thinking || thinking->text("type") == "disabled") talk.effort = reasoning_effort::none;
  return talk;
}

std::pair<request, answer_rules> read_message_request(const fields& body) {
  request wanted = read_request(body, {"max_tokens"});
  wanted.stop = body.optional<std::vector<std::string>>("stop_sequences").value_or(wanted.stop);
  if (const auto thinking = body.optional<fields>("thinking"); thinking && thinking->find("budget_tokens")) {
    wanted.reasoning_budget = read_count(*thinking, "budget_tokens");
  }
  toolbox tools;
  tools.add_listed(body);
  wanted.prompt = read_conversation(body, tools);

  answer_rules rules = tools.offer(body, wanted);
  const auto output = body.optional<fields>("output_config");
  rules.format = output && output->find("format") ? read_format(*output, "format") : read_format(body, "output_format");
  if (rules.format) std::get<json_format>(*rules.format).strict = true;
  return {std::move(wanted), std::move(rules)};
}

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
  message_writer(const std::string& model_id, const fields& body)
      : block_writer(body.optional<bool>("stream").value_or(false) ? framing::server_sent : framing::document,
                     progress_report(body)),
        hides_thinking_(body.within("thinking").text("display") == "omitted"),
        message_{{"id", random_id("msg_")},  {"type", "message"},      {"role", "assistant"},     {"model", model_id},
                 {"content", json::array()}, {"stop_reason", nullptr}, {"stop_sequence", nullptr}} {}

  /// What is cached is not known yet. The last event corrects the figures.
  void expect(int prompt_tokens) { message_["usage"] = usage_of({.prompt_tokens = prompt_tokens}); }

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

  /// Claude Code counts pings only for a while, and hidden thinking can last far longer.
  std::string keep_alive(const prompt_progress& now) override {
    json::object ping;
    progress().add_to(ping, now);
    emit("ping", ping);
    if (open_block() && open_block()->type == block::kind::reasoning) emit_delta("thinking_delta", "thinking", "");
    return flush();
  }

  reply fail(const std::exception& failure) override {
    const refusal problem = refusal::of(failure);
    if (!streamed()) return error_reply(problem);
    emit("error", error_body(problem));
    return {.status = problem.status, .body = flush()};
  }

 private:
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

answer create_message(const service& served, const fields& body) {
  auto [wanted, rules] = read_message_request(body);
  auto writer = std::make_unique<message_writer>(served.model_id, body);
  generation events = served.submit(std::move(wanted), rules);
  writer->expect(events.progress().total);
  return {std::move(events), std::move(writer)};
}

reply count_tokens(const service& served, const fields& body) {
  const int tokens = served.model.count_tokens(std::get<conversation>(read_message_request(body).first.prompt));
  return {.body = json::serialize(json::object{{"input_tokens", tokens}})};
}

reply error_reply(const refusal& problem) { return problem.with_body(error_body(problem)); }

}  // namespace moraine::server::anthropic
