// From the Messages API's request bodies to the engine's request.
#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/anthropic/anthropic.hpp"
#include "api/field_table.hpp"
#include "api/settings.hpp"
#include "api/toolbox.hpp"
#include "api/transcript.hpp"

namespace moraine::server::anthropic {
namespace {

namespace json = boost::json;

/// The tools that blocks of a message bring with them.
void add_tools_in(const json::value* content, toolbox& tools, prompt_budget& budget) {
  if (!content || !content->is_array()) return;
  json::array definitions;
  for (const json::value& each : content->get_array()) {
    if (!each.is_object()) continue;
    const fields block(each);
    if (block.text("type") == "compaction") add_tools_in(block.find("tool_changes"), tools, budget);
    const auto* definition = block.text("type") == "tool_addition" ? block.within("tool").find("definition") : nullptr;
    budget.spend_on(definition);
    if (definition) definitions.push_back(*definition);
  }
  const json::value list = std::move(definitions);
  tools.add_lenient(&list);
}

/// A last turn of the assistant's is one to carry on, unless it ends in calls. An empty one says nothing.
void settle_last_turn(conversation& talk) {
  if (talk.messages.empty()) return;
  const fields last(talk.messages.back());
  if (last.text("role") != "assistant" || last.find("tool_calls")) return;
  talk.continue_last = !last.text("content").empty() || last.find("reasoning_content");
  if (!talk.continue_last) talk.messages.pop_back();
}

conversation read_conversation(const service& served, const fields& body, toolbox& tools) {
  body.optional<fields>("thinking");  // Here it has no other form.
  prompt_budget budget = served.budget("messages");
  conversation talk = read_template_settings(body, budget);
  tools.add_listed(body);
  const auto take_effort = [&](const fields& owner) {
    const auto output = owner.optional<fields>("output_config");
    if (const auto effort = output ? read_effort(*output, "effort") : std::nullopt) talk.effort = effort;
  };
  take_effort(body);

  transcript history(budget, served.model.reads_pictures());
  history.add("system", body.find("system"));
  const auto messages = body.required<std::vector<fields>>("messages");
  const auto is_users = [](const fields& message) { return message.text("role") == "user"; };
  const auto newest = std::find_if(messages.rbegin(), messages.rend(), is_users).base();
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    if (message >= newest || message->text("clear_at") != "next_user_message") history.add_message(*message);
    add_tools_in(message->find("content"), tools, budget);
    take_effort(*message);
  }
  talk.messages = std::move(history).messages(true);
  settle_last_turn(talk);
  if (talk.messages.empty()) body.refuse("messages", "must have at least one message that is not empty");
  if (!read_reasoning_switch(body).value_or(served.like_llama)) talk.effort = reasoning_effort::none;
  return talk;
}

std::pair<request, answer_rules> read_message_request(const service& served, const fields& body) {
  field_rules::messages.check(body);
  request wanted = read_request(served, body);
  toolbox tools;
  wanted.prompt = read_conversation(served, body, tools);

  answer_rules rules = tools.offer(body, wanted);
  const auto output = body.optional<fields>("output_config");
  auto format = output && output->find("format") ? read_format(*output, "format") : read_format(body, "output_format");
  if (format) format->strict = true;
  rules.format = read_answer_format(body, std::move(format));
  return {std::move(wanted), std::move(rules)};
}

}  // namespace

answer create_message(const service& served, const fields& body) {
  auto [wanted, rules] = read_message_request(served, body);
  generation events = served.submit(wanted, rules);
  auto writer = make_writer(served.model_id, body, events.progress().total);
  return answer::of(std::move(events), std::move(writer));
}

reply count_tokens(const service& served, const fields& body) {
  const int tokens = served.model.count_tokens(std::get<conversation>(read_message_request(served, body).first.prompt));
  return {.body = json::serialize(json::object{{"input_tokens", tokens}})};
}

}  // namespace moraine::server::anthropic
