// From the Responses API's request bodies to the engine's request.
#include <map>
#include <set>

#include "api/responses/responses.hpp"
#include "api/transcript.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server::responses {
namespace {

namespace json = boost::json;

json::object parse_remembered(const std::string& text) { return parse_object(text, 2 * max_nesting).value(); }

/// Reads a history's items. As in `transcript`, an item that makes no sense here is passed over.
class item_reader {
 public:
  item_reader(toolbox& tools, store& stored) : tools_(tools), stored_(stored) {}

  void resume(const remembered& previous) {
    json::object input = parse_remembered(previous.input);
    history_ = transcript(std::move(input["messages"].as_array()));
    bring_tools(&input["tools"]);
    const json::object answered = parse_remembered(previous.output);
    for (const json::value& item : answered.at("output").as_array()) add(fields(item));
  }

  void add_input(const fields& body) {
    const auto* input = body.find("input");
    if (!input) return;
    if (input->is_string()) {
      history_.begin("user");
      history_.add("user", input);
    } else {
      for (const fields& item : body.required<std::vector<fields>>("input")) add(item);
    }
  }

  json::object input() && { return {{"messages", std::move(history_).messages()}, {"tools", std::move(brought_)}}; }

 private:
  void add(const fields& item) {
    const std::string_view type = item.text("type");
    if (type == "item_reference" || (type.empty() && item.find("id") && !item.find("role"))) {
      add_referred(item.text("id"));
    } else if (type.empty() || type == "message") {
      add_message(transcript::role_of(item), item);
    } else if (type == "reasoning") {
      std::string text = transcript::text_of(item.find("content"));
      if (text.empty()) text = unseal(item.text("encrypted_content"));
      history_.reason(text.empty() ? transcript::text_of(item.find("summary")) : text);
    } else if (type == "additional_tools") {
      bring_tools(item.find("tools"));
    } else if (type == "tool_search_output") {
      add_found_tools(item);
    } else if (type.ends_with("_output")) {
      history_.result(item.text(item.find("call_id") ? "call_id" : "id"), item.find("output"));
    } else if (type.ends_with("_call")) {
      add_call(type, item);
    } else if (item.find("content")) {
      add_message("user", item);  // Such as what one of Codex's agents says to another.
    }
  }

  void add_message(const std::string& role, const fields& item) {
    if (role == "tool") return history_.result(item.text("tool_call_id"), item.find("content"));
    if (role == "user") history_.begin(role);
    history_.add(role, transcript::content_of(item));
  }

  void add_call(std::string_view type, const fields& item) {
    const std::string_view id = item.text("call_id");
    if (type == "function_call" || type == "custom_tool_call") {
      const json::value custom = tool::custom_arguments(item.text("input"));
      history_.call(id, tools_.shown_name(item.text("namespace"), item.text("name")),
                    type == "function_call" ? item.find("arguments") : &custom);
    } else if (!id.empty()) {  // Of a built-in tool that the client ran, so a result follows.
      const char* part = item.find("action") ? "action" : item.find("operation") ? "operation" : "arguments";
      history_.call(id, type.substr(0, type.rfind('_')), item.find(part));
    }
  }

  void bring_tools(const json::value* definitions) {
    if (!definitions || !definitions->is_array()) return;
    tools_.add_lenient(definitions);
    for (const json::value& definition : definitions->get_array()) brought_.push_back(definition);
  }

  void add_found_tools(const fields& item) {
    const std::size_t before = brought_.size();
    bring_tools(item.find("tools"));
    const json::value news = brought_.size() > before ? "The tools that match are now available." : "No tool matches.";
    if (item.find("call_id")) history_.result(item.text("call_id"), &news);
  }

  /// An item's id is `KIND_RESPONSE_INDEX`. Each counts once, or a short request could spell a vast history.
  void add_referred(std::string_view id) {
    const std::size_t first = id.find('_'), last = id.rfind('_');
    if (first == last || !referred_.emplace(id).second) return;
    const auto [items, is_new] = outputs_.try_emplace("resp" + std::string(id.substr(first, last - first)));
    if (const auto response = is_new ? stored_.find(items->first) : nullptr) {
      items->second = std::move(parse_remembered(response->output)["output"].as_array());
    }
    for (const json::value& item : items->second) {
      if (fields(item).text("id") == id) return add(fields(item));
    }
  }

  toolbox& tools_;
  store& stored_;
  transcript history_;
  json::array brought_;
  std::set<std::string> referred_;
  std::map<std::string, json::array> outputs_;  ///< By response.
};

/// Instructions are not part of the history: each request brings its own.
void put_instructions_first(const fields& body, json::array& messages) {
  transcript opening;
  opening.add("system", body.find("instructions"));
  if (!messages.empty() && fields(messages.front()).text("role") == "system") {
    opening.add("system", fields(messages.front()).find("content"));
    messages.erase(messages.begin());
  }
  for (json::value& message : std::move(opening).messages()) messages.insert(messages.begin(), std::move(message));
}

void refuse_missing_features(const fields& body) {
  body.only_default("background", false);
  body.only_default("conversation", nullptr);
  body.only_default("prompt", nullptr);
  body.only_default("top_logprobs", 0);
}

/// Also fills in the `tools` and `input` of `form`.
std::pair<request, answer_rules> translate(const fields& body, store& stored, const remembered* previous,
                                           answer_form& form) {
  refuse_missing_features(body);
  if (const auto id = body.optional<std::string>("previous_response_id"); id && !previous) {
    throw coded_error("previous_response_not_found", "previous_response_id",
                      "there is no response " + detail::quote(*id) + "; send the whole input instead");
  }
  request wanted = read_request(body, {"max_output_tokens"});
  conversation talk = read_template_settings(body);
  if (const auto reasoning = body.optional<fields>("reasoning"); reasoning && reasoning->find("effort")) {
    talk.effort = read_effort(*reasoning, "effort");
  }

  form.tools.add_listed(body);
  item_reader items(form.tools, stored);
  if (previous) items.resume(*previous);
  items.add_input(body);
  json::object input = std::move(items).input();
  form.input = json::serialize(input);
  talk.messages = std::move(input["messages"].get_array());
  put_instructions_first(body, talk.messages);
  if (talk.messages.empty() && !form.warm_up) body.refuse("input", "must have at least one message");
  wanted.prompt = std::move(talk);

  answer_rules rules = form.tools.offer(body, wanted);
  if (const auto text = body.optional<fields>("text")) rules.format = read_format(*text, "format");
  return {std::move(wanted), std::move(rules)};
}

json::object settings_of(const service& served, const fields& body) {
  json::object settings{
      {"model", served.model_id}, {"tools", json::array()}, {"tool_choice", "auto"}, {"parallel_tool_calls", true}};
  for (const auto* name : {"tools", "tool_choice", "parallel_tool_calls", "instructions", "previous_response_id",
                           "store", "max_output_tokens", "temperature", "top_p", "reasoning", "text", "metadata"}) {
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
  const auto included = body.optional<std::vector<std::string>>("include");
  form.seals = included && std::ranges::count(*included, "reasoning.encrypted_content") > 0;
  const std::string_view summary = body.within("reasoning").text("summary");
  form.summarizes = !summary.empty() && summary != "none";
  form.warm_up = !body.optional<bool>("generate").value_or(true);
  form.stored = body.optional<bool>("store").value_or(true) ? &stored : nullptr;
  form.settings = settings_of(served, body);

  auto [wanted, rules] = translate(body, stored, previous, form);
  if (form.warm_up) wanted.max_tokens = 0;
  turn started{make_writer(std::move(form))};
  response_writer& writer = *started.writer;
  if (std::get<conversation>(wanted.prompt).messages.empty()) {
    started.whole = writer.opening();
    started.whole += writer.write(moraine::summary{});
    return started;
  }
  try {
    started.events = served.submit(std::move(wanted), rules);
  } catch (const prompt_too_long& overflow) {
    if (!writer.streamed()) throw;
    started.whole = writer.opening();  // Codex compacts only when it is told in this form.
    started.whole += writer.fail(overflow).body;
  }
  return started;
}

outcome create(const service& served, store& stored, const fields& body) {
  answer_form form = http_form(body);
  header_list headers{{"X-Response-Id", form.id}};  // By which a proxy learns which server has the response.
  turn started = start(served, stored, body, std::move(form), stored.find(body.text("previous_response_id")).get());
  if (started.events) return answer{*std::move(started.events), std::move(started.writer), std::move(headers)};
  reply whole{.body = std::move(started.whole), .headers = std::move(headers)};
  if (started.writer->streamed()) whole.headers.emplace_back("Content-Type", "text/event-stream");
  return whole;
}

reply count_tokens(const service& served, store& stored, const fields& body) {
  answer_form form = http_form(body);
  const request wanted = translate(body, stored, stored.find(body.text("previous_response_id")).get(), form).first;
  const int tokens = served.model.count_tokens(std::get<conversation>(wanted.prompt));
  return {.body = json::serialize(json::object{{"object", "response.input_tokens"}, {"input_tokens", tokens}})};
}

}  // namespace moraine::server::responses
