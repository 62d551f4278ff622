// From the Responses API's request bodies to the engine's request.
#include <algorithm>
#include <array>

#include "api/field_table.hpp"
#include "api/ids.hpp"
#include "api/refusal.hpp"
#include "api/responses/items.hpp"
#include "api/responses/responses.hpp"
#include "api/settings.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server::responses {
namespace {

namespace json = boost::json;

/// A response repeats these of its request.
constexpr std::array repeated_fields{
    "tools", "tool_choice",       "parallel_tool_calls", "instructions", "previous_response_id",
    "store", "max_output_tokens", "temperature",         "top_p",        "reasoning",
    "text",  "metadata"};

bool includes(const fields& body, std::string_view what) {
  const auto included = body.optional<std::vector<std::string>>("include");
  return included && std::ranges::count(*included, what) > 0;
}

/// Instructions are not part of the history: each request brings its own.
void put_instructions_first(const fields& body, json::array& messages, prompt_budget& budget) {
  transcript opening(budget);
  opening.add("system", body.find("instructions"));
  if (!messages.empty() && fields(messages.front()).text("role") == "system") {
    opening.say("system", fields(messages.front()).text("content"));
    messages.erase(messages.begin());
  }
  for (json::value& message : std::move(opening).messages()) messages.insert(messages.begin(), std::move(message));
}

/// Also fills in the `tools` and `input` of `form`.
std::pair<request, answer_rules> translate(const service& served, store& stored, const fields& body,
                                           const remembered* previous, answer_form& form) {
  field_rules::responses.check(body);
  if (includes(body, "message.output_text.logprobs"))
    body.refuse("include", "log-probabilities are not supported here");
  if (const auto id = body.optional<std::string>("previous_response_id"); id && !previous) {
    throw coded_error("previous_response_not_found", "previous_response_id",
                      "there is no response " + detail::quote(*id) + "; send the whole input instead");
  }
  request wanted = read_request(served, body);
  prompt_budget budget = served.budget("input");
  conversation talk = read_template_settings(body, budget);

  form.tools.add_listed(body);
  item_reader items(form.tools, stored, budget, served.model.reads_pictures());
  if (previous) items.resume(*previous);
  items.add_input(body);
  json::object input = items.input();
  form.input = json::serialize(input);
  talk.messages = std::move(input["messages"].get_array());
  talk.messages.pictures = form.pictures = items.pictures();
  put_instructions_first(body, talk.messages, budget);
  if (talk.messages.empty() && !form.warm_up) body.refuse("input", "must have at least one message");
  const fields updates(input["updates"], "configuration_update");
  if (updates.find("reasoning")) talk.effort = read_effort(updates.required<fields>("reasoning"), "effort");
  wanted.prompt = std::move(talk);

  answer_rules rules = form.tools.offer(body, wanted);
  const auto text = (updates.find("text") ? updates : body).optional<fields>("text");
  rules.format = read_answer_format(body, text ? read_format(*text, "format") : std::nullopt);
  return {std::move(wanted), std::move(rules)};
}

json::object settings_of(const service& served, const fields& body) {
  json::object settings{
      {"model", served.model_id}, {"tools", json::array()}, {"tool_choice", "auto"}, {"parallel_tool_calls", true}};
  prompt_budget budget = served.budget("body");
  for (const auto* name : repeated_fields) {
    budget.spend_on(body.find(name));
    if (const auto* value = body.find(name)) settings[name] = *value;
  }
  return settings;
}

answer_form http_form(const fields& body) {
  const bool streamed = body.optional<bool>("stream").value_or(false);
  return {random_id("resp_"), streamed ? framing::server_sent : framing::document, progress_report(body)};
}

}  // namespace

turn start(const service& served, store& stored, const fields& body, answer_form form, const remembered* previous) {
  const fields reasoning = body.within("reasoning");
  const std::string_view summary = reasoning.text(reasoning.find("summary") ? "summary" : "generate_summary");
  form.seals = includes(body, "reasoning.encrypted_content");
  form.summarizes = !summary.empty() && summary != "none";
  form.warm_up =
      body.optional<bool>("generate") == false || body.within("prompt_cache_options").optional<bool>("prewarm") == true;
  form.stored = body.optional<bool>("store").value_or(true) ? &stored : nullptr;
  form.settings = settings_of(served, body);

  std::optional<generation> events;
  std::optional<coded_error> overflow;
  try {
    auto [wanted, rules] = translate(served, stored, body, previous, form);
    if (form.warm_up) wanted.max_tokens = 0;
    if (!std::get<conversation>(wanted.prompt).messages.empty()) events = served.submit(wanted, rules);
  } catch (const bad_request& mistake) {
    const refusal problem = refusal::of(mistake);
    if (problem.code != refusal::overflow || form.frames == framing::document) throw;
    log_refusal(problem.status, "/v1/responses", problem.message);
    overflow.emplace(refusal::overflow, problem.field, problem.message);  // Codex compacts only when a stream tells it.
  }
  turn started{make_writer(std::move(form)), std::move(events)};
  if (started.events) return started;
  started.whole = started.writer->opening();
  started.whole += overflow ? started.writer->fail(*overflow).body : started.writer->write(moraine::summary{});
  return started;
}

outcome create(const service& served, store& stored, const fields& body) {
  answer_form form = http_form(body);
  header_list headers{{"X-Response-Id", form.id}};  // By which a proxy learns which server has the response.
  turn started = start(served, stored, body, std::move(form), stored.find(body.text("previous_response_id")).get());
  if (started.events) return answer::of(*std::move(started.events), std::move(started.writer), std::move(headers));
  reply whole{.body = std::move(started.whole), .headers = std::move(headers)};
  if (started.writer->streamed()) whole.headers.emplace_back("Content-Type", "text/event-stream");
  return whole;
}

reply count_tokens(const service& served, store& stored, const fields& body) {
  answer_form form = http_form(body);
  const request wanted =
      translate(served, stored, body, stored.find(body.text("previous_response_id")).get(), form).first;
  const int tokens = served.model.count_tokens(std::get<conversation>(wanted.prompt));
  return {.body = json::serialize(json::object{{"object", "response.input_tokens"}, {"input_tokens", tokens}})};
}

}  // namespace moraine::server::responses
