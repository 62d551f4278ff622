// From the engine's events to the Responses API's events and items.
#include <ctime>

#include "api/ids.hpp"
#include "api/openai/openai.hpp"
#include "api/responses/custom.hpp"
#include "api/responses/responses.hpp"
#include "api/transcript.hpp"

namespace moraine::server::responses {
namespace {

namespace json = boost::json;

/// How an item's text is told.
struct text_events {
  std::string_view item;  ///< Its type.
  std::string_view id;    ///< The start of its id.
  std::string_view text;  ///< The events' names, less `.delta` and `.done`.
  std::string_view member;
  std::string_view part{};  ///< The type of the one part that holds the text, if it is not in the item itself.
  std::string_view part_events = "response.content_part";
  std::string_view parts = "content";
};

constexpr text_events message{"message", "msg", "response.output_text", "text", "output_text"};
constexpr text_events raw_reasoning{"reasoning", "rs", "response.reasoning_text", "text", "reasoning_text"};
constexpr text_events summarized_reasoning{"reasoning", "rs",           "response.reasoning_summary_text",
                                           "text",      "summary_text", "response.reasoning_summary_part",
                                           "summary"};
constexpr text_events function_call{"function_call", "fc", "response.function_call_arguments", "arguments"};
constexpr text_events custom_call{"custom_tool_call", "ctc", "response.custom_tool_call_input", "input"};
constexpr text_events search_call{"tool_search_call", "tsc", "", "arguments"};

json::object usage_of(const summary& totals) {
  return {{"input_tokens", totals.prompt_tokens},
          {"input_tokens_details", json::object{{"cached_tokens", totals.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", totals.answer_tokens},
          {"output_tokens_details", json::object{{"reasoning_tokens", totals.reasoning_tokens}}},
          {"total_tokens", totals.prompt_tokens + totals.answer_tokens}};
}

class item_writer final : public response_writer {
 public:
  explicit item_writer(answer_form form)
      : response_writer(form.frames, form.progress),
        form_(std::move(form)),
        response_{{"id", form_.id},          {"object", "response"}, {"created_at", std::time(nullptr)},
                  {"status", "in_progress"}, {"error", nullptr},     {"incomplete_details", nullptr},
                  {"output", json::array()}, {"usage", nullptr}} {
    for (const auto& [name, value] : std::exchange(form_.settings, {})) response_[name] = value;
  }

  std::string opening() override {
    emit("response.created", {{"response", response_}});
    emit("response.in_progress", {{"response", response_}});
    return flush();
  }

  std::string write(const summary& totals) override {
    const bool whole = totals.reason != finish_reason::length || form_.warm_up;
    end_answer(whole);
    response_["usage"] = usage_of(totals);
    return finish(whole ? nullptr : "max_output_tokens");
  }

  std::string interrupt() override {
    emit("response.interrupt.accepted", {{"response_id", form_.id}});
    return finish("interrupted");
  }

  reply fail(const std::exception& failure) override {
    const refusal problem = refusal::of(failure);
    if (!streamed()) return openai::error_reply(problem);
    // Codex tries again unless it knows the code.
    const char* code = problem.code == refusal::overflow ? refusal::overflow
                       : problem.status == 400           ? "invalid_prompt"
                                                         : "server_error";
    response_["status"] = "failed";
    response_["error"] = json::object{{"code", code}, {"message", problem.message}};
    response_["output"] = std::move(output_);
    emit("response.failed", {{"response", response_}});
    return {.status = problem.status, .body = flush()};
  }

  std::shared_ptr<const remembered> memory() const override { return memory_; }

 private:
  /// Codex counts only real events.
  void emit_sign_of_life() override {
    json::object event{{"response", response_}};
    progress().add_prompt_to(event);
    emit("response.in_progress", event);
  }

  void stamp(json::object& data) override {
    data["sequence_number"] = events_sent_++;
    if (!form_.lane.empty()) data["stream_id"] = form_.lane;
    progress().add_timings_to(data);
  }

  void open(const block& empty) override {
    const tool called = form_.tools.called(empty.name);
    told_ = empty.type == block::kind::text        ? &message
            : empty.type == block::kind::reasoning ? (form_.summarizes ? &summarized_reasoning : &raw_reasoning)
            : called.type == tool::kind::custom    ? &custom_call
            : called.type == tool::kind::search    ? &search_call
                                                   : &function_call;
    item_ = {{"id", detail::message(told_->id, form_.id.substr(form_.id.find('_')), '_', index_)},
             {"type", told_->item},
             {"status", "in_progress"}};
    if (empty.type == block::kind::call) {
      describe_call(called);
    } else {
      if (told_ == &message) item_["role"] = "assistant";
      if (empty.type == block::kind::reasoning) item_["summary"].emplace_array();
      item_[told_->parts].emplace_array();
    }
    emit("response.output_item.added", {{"output_index", index_}, {"item", item_}});
    if (!told_->part.empty()) emit_in_item(told_->part_events, ".added", "part", part_with(""));
  }

  void describe_call(const tool& called) {
    item_["call_id"] = random_id("call_");
    if (told_ == &search_call) {
      item_["execution"] = "client";
      item_["arguments"].emplace_object();
      return;
    }
    item_["name"] = called.name;
    if (!called.space.empty()) item_["namespace"] = called.space;
    item_[told_->member] = "";
    custom_ = {};
  }

  void grow(const block& grown, std::string_view added) override {
    emit_text(told_ == &custom_call ? custom_.more(grown.text) : added);
  }

  /// Codex runs every call that is `done`, whatever its status, so half a call never is.
  void close(const block& last, bool whole) override {
    const std::string text = told_ != &custom_call ? last.text
                             : whole               ? custom_input::whole(last.text)
                                                   : custom_.so_far();
    item_["status"] = whole ? "completed" : "incomplete";
    if (!told_->part.empty()) {
      item_[told_->parts].get_array().emplace_back(part_with(text));
    } else if (told_ != &search_call) {
      item_[told_->member] = text;
    } else if (whole) {
      item_["arguments"] = call_arguments(text);
    }
    if (last.type == block::kind::reasoning && form_.seals) item_["encrypted_content"] = seal(text);

    if (whole || last.type != block::kind::call) {
      if (told_ == &custom_call && text.starts_with(custom_.so_far())) emit_text(text.substr(custom_.so_far().size()));
      emit_in_item(told_->text, ".done", told_->member, json::value(text));
      if (!told_->part.empty()) emit_in_item(told_->part_events, ".done", "part", part_with(text));
      emit("response.output_item.done", {{"output_index", index_}, {"item", item_}});
      done_.emplace_back(item_);
    }
    output_.emplace_back(std::move(item_));
    ++index_;
  }

  json::object part_with(std::string_view text) const {
    json::object part{{"type", told_->part}, {"text", text}};
    if (told_ == &message) part["annotations"].emplace_array();
    return part;
  }

  void emit_text(std::string_view added) {
    if (!added.empty()) emit_in_item(told_->text, ".delta", "delta", json::string(added));
  }

  void emit_in_item(std::string_view events, const char* step, std::string_view name, json::value value) {
    if (events.empty() || !streamed()) return;
    json::object event{{"item_id", item_["id"]}, {"output_index", index_}};
    if (!told_->part.empty()) event[std::string(told_->parts) + "_index"] = 0;
    event[name] = std::move(value);
    if (events == message.text) event["logprobs"].emplace_array();
    emit(std::string(events) + step, event);
  }

  /// `cut_by` is null for a complete answer.
  std::string finish(const char* cut_by) {
    memory_ = std::make_shared<remembered>(form_.id, std::move(form_.input),
                                           json::serialize(json::object{{"output", std::move(done_)}}),
                                           std::move(form_.pictures));
    if (form_.stored) form_.stored->keep(memory_);
    response_["status"] = cut_by ? "incomplete" : "completed";
    if (cut_by) response_["incomplete_details"] = json::object{{"reason", cut_by}};
    response_["output"] = std::move(output_);
    if (!streamed()) return json::serialize(response_);
    emit(cut_by ? "response.incomplete" : "response.completed", {{"response", response_}});
    return flush();
  }

  answer_form form_;
  json::object response_;
  json::array output_;
  json::array done_;  ///< `output_`, less half a call.
  std::int64_t events_sent_ = 0;
  std::shared_ptr<const remembered> memory_;

  // The open item.
  int index_ = 0;
  const text_events* told_ = nullptr;
  json::object item_;
  custom_input custom_;
};

}  // namespace

std::unique_ptr<response_writer> make_writer(answer_form form) {
  return std::make_unique<item_writer>(std::move(form));
}

}  // namespace moraine::server::responses
