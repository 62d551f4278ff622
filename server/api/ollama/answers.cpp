// From the engine's events and errors to Ollama's. A stream has a JSON object on each line.
#include <boost/json/serialize.hpp>
#include <format>

#include "api/ids.hpp"
#include "api/ollama/ollama.hpp"
#include "api/transcript.hpp"

namespace moraine::server::ollama {
namespace {

namespace json = boost::json;

/// A call that was cut short has no form here.
json::array calls_in(const delta& joined) {
  json::array calls;
  for (const call_piece& call : joined.calls) {
    if (!call.complete) continue;
    json::object function{{"index", call.index}, {"name", call.name}};
    function["arguments"] = call_arguments(call.arguments);
    calls.emplace_back(json::object{{"id", random_id("call_")}, {"function", std::move(function)}});
  }
  return calls;
}

json::object line_with(const delta& joined, const std::string& model_id, form asked) {
  json::object line{{"model", model_id}, {"created_at", time_text(std::chrono::system_clock::now())}};
  json::object& said = asked == form::chat ? line["message"].emplace_object() : line;
  if (asked == form::chat) said["role"] = "assistant";
  said[asked == form::chat ? "content" : "response"] = joined.content;
  if (!joined.reasoning.empty()) said["thinking"] = joined.reasoning;
  if (json::array calls = calls_in(joined); !calls.empty()) said["tool_calls"] = std::move(calls);
  line["done"] = false;
  return line;
}

/// Never 0, since clients divide by it.
std::int64_t nanoseconds(std::chrono::duration<double> time) {
  return std::max<std::int64_t>(std::chrono::duration_cast<std::chrono::nanoseconds>(time).count(), 1);
}

class line_writer final : public choice_writer {
 public:
  line_writer(const choice_form& wanted, ollama::form asked) : choice_writer(wanted), asked_(asked) {}

  reply fail(const std::exception& failure) override {
    reply refused = error_reply(refusal::of(failure));
    refused.body += '\n';
    return refused;
  }

 private:
  json::value tell(const std::vector<choice_news>& news, lazy_json& lists) const override {
    const choice_news& only = news.front();
    json::object line = line_with(only.joined, form().served.model_id, asked_);
    if (form().logprobs && !only.tokens->empty()) line["logprobs"] = scores_of(only, lists);
    if (only.totals) add_totals(line, *only.totals);
    return line;
  }

  /// `load_duration` is all the wait before the prompt.
  void add_totals(json::object& line, const summary& totals) const {
    const std::chrono::duration<double> whole = std::chrono::steady_clock::now() - start_;
    // Clients divide the count by the time, which the engine begins to take only at the first token.
    const double each = totals.answer_tokens > 1 ? totals.answer_tokens / (totals.answer_tokens - 1.0) : 1;
    line["done"] = true;
    line.insert({{"done_reason", totals.reason == finish_reason::length ? "length" : "stop"},
                 {"total_duration", nanoseconds(whole)},
                 {"load_duration", nanoseconds(whole - totals.prompt_time - totals.answer_time)},
                 {"prompt_eval_count", totals.prompt_tokens},
                 {"prompt_eval_duration", nanoseconds(totals.prompt_time)},
                 {"eval_count", totals.answer_tokens},
                 {"eval_duration", nanoseconds(totals.answer_time * each)}});
  }

  std::string framed(const json::value& chunk) const override { return json::serialize(chunk) + '\n'; }
  std::string filler() const override { return framed(line_with({}, form().served.model_id, asked_)); }
  std::string close(json::value last) const override { return framed(last); }

  ollama::form asked_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

std::string time_text(std::chrono::system_clock::time_point time) {
  return std::format("{:%FT%T}Z", std::chrono::floor<std::chrono::microseconds>(time));
}

reply carried_out(purpose order, const std::string& model_id, form asked) {
  json::object line = line_with({}, model_id, asked);
  line["done"] = true;
  line["done_reason"] = order == purpose::load ? "load" : "unload";
  return {.body = json::serialize(line) + '\n'};
}

std::unique_ptr<choice_writer> make_writer(const choice_form& wanted, form asked) {
  return std::make_unique<line_writer>(wanted, asked);
}

reply error_reply(const refusal& problem) { return problem.with_body({{"error", problem.message}}); }

}  // namespace moraine::server::ollama
