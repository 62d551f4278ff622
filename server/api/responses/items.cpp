#include "api/responses/items.hpp"

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "api/ids.hpp"
#include "api/refusal.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server::responses {
namespace {

namespace json = boost::json;

json::object parse_remembered(const std::string& text, prompt_budget& budget) {
  budget.spend(text.size());
  return parse_object(text, 2 * max_nesting).value();
}

/// The response that made an item, if the id has this server's form: `KIND_RESPONSE_INDEX`.
std::optional<std::string> response_of(std::string_view item) {
  const std::size_t first = item.find('_'), last = item.rfind('_');
  if (last - first != random_id_digits + 1) return std::nullopt;
  return "resp" + std::string(item.substr(first, last - first));
}

}  // namespace

void item_reader::resume(const remembered& previous) {
  json::object input = parse_remembered(previous.input, budget_);
  history_.resume(std::move(input["messages"].as_array()), previous.pictures);
  updates_ = std::move(input["updates"].as_object());
  bring_tools(&input["tools"]);
  const json::object answered = parse_remembered(previous.output, budget_);
  for (const json::value& item : answered.at("output").as_array()) add(fields(item));
}

void item_reader::add_input(const fields& body) {
  const auto* input = body.find("input");
  if (!input) return;
  if (input->is_string()) {
    history_.begin("user");
    return history_.add("user", input);
  }
  const auto items = body.required<std::vector<fields>>("input");
  if (!items.empty() && items.back().text("type") == "compaction_trigger") {
    items.back().refuse("type", "compaction_trigger is not supported; ask the model for a summary instead");
  }
  for (const fields& item : items) add(item);
}

json::object item_reader::input() {
  message_list messages = std::move(history_).messages();
  json::object all{{"tools", std::move(brought_)}, {"updates", std::move(updates_)}};
  all["messages"] = std::move(static_cast<json::array&>(messages));
  pictures_ = std::move(messages.pictures);
  return all;
}

void item_reader::add(const fields& item) {
  content_reader& content = history_.content();
  const std::string_view type = item.text("type");
  if (type == "item_reference" || (type.empty() && item.find("id") && !item.find("role"))) {
    add_referred(item);
  } else if (type.empty() || type == "message") {
    add_message(item);
  } else if (type == "reasoning") {
    const std::string_view sealed = item.text("encrypted_content");
    std::string text = content.text_of(item.find("content"));
    if (text.empty() && !sealed.starts_with(seal_mark)) text = content.text_of(item.find("summary"));
    history_.reason(text, sealed);
  } else if (type == "additional_tools") {
    bring_tools(item.find("tools"));
  } else if (type == "tool_search_output") {
    add_found_tools(item);
  } else if (type == "configuration_update") {
    add_update(item);
  } else if (type.ends_with("_output")) {
    add_output(item);
  } else if (type.ends_with("_call") || type == "program") {
    add_call(type, item);
  } else if (type == "compaction") {
    history_.say("system", content.leave_out("A summary of earlier messages", "another server encrypted it"));
  } else if (item.find("content")) {  // Such as what one of Codex's agents says to another.
    history_.begin("user");
    history_.add("user", item.find("content"), between_blocks, item.path_of("content"));
  } else if (type != "compaction_trigger") {
    history_.say("system", json::serialize(content.readable(item, {"id"})));
  }
}

void item_reader::add_message(const fields& item) {
  if (item.text("role") == "user") history_.begin("user");
  history_.add_message(item);
}

void item_reader::add_call(std::string_view type, const fields& item) {
  const std::string_view id = item.text(item.find("call_id") ? "call_id" : "id");
  if (type == "function_call" || type == "custom_tool_call") {
    const json::value custom = tool::custom_arguments(item.text("input"));
    return history_.call(item.text("call_id"), tools_.shown_name(item.text("namespace"), item.text("name")),
                         type == "function_call" ? item.find("arguments") : &custom);
  }
  // A built-in tool. One that another server ran has its result in the same item.
  content_reader& content = history_.content();
  const bool has_picture = type == "image_generation_call" && item.find("result");
  json::object details =
      content.readable(item, {"type", "id", "call_id", "status", "caller", "execution", has_picture ? "result" : ""});
  json::object results;
  if (has_picture) results["result"] = content.leave_out("An image");
  for (const auto* name : {"result", "results", "output", "outputs", "error"}) {
    if (auto* found = details.if_contains(name); found && !found->is_null()) results[name] = std::move(*found);
    details.stable_erase(name);
  }
  const bool is_wrapped = details.size() == 1 && details.begin()->value().is_object();
  const json::value arguments = is_wrapped ? details.begin()->value() : json::value(details);
  history_.call(id, type.substr(0, type.rfind('_')), &arguments);
  if (!results.empty() || (!item.find("call_id") && item.text("execution") != "client")) {
    history_.result(id, json::serialize(results), item.text("status") == "failed");
  }
}

void item_reader::add_output(const fields& item) {
  const std::string_view id = item.text(item.find("call_id") ? "call_id" : "id");
  const bool failed = item.text("status") == "failed";
  if (item.find("output")) return history_.add_result(id, item.find("output"), item.path_of("output"), failed);
  const json::object rest = history_.content().readable(item, {"type", "id", "call_id", "caller", "output"});
  history_.result(id, json::serialize(rest), failed);
}

void item_reader::bring_tools(const json::value* definitions) {
  if (!definitions || !definitions->is_array()) return;
  budget_.spend_on(definitions);
  tools_.add_lenient(definitions);
  for (const json::value& definition : definitions->get_array()) brought_.push_back(definition);
}

void item_reader::add_found_tools(const fields& item) {
  const std::size_t before = brought_.size();
  bring_tools(item.find("tools"));
  const char* news = brought_.size() > before ? "The tools that match are now available." : "No tool matches.";
  if (item.find("call_id")) history_.result(item.text("call_id"), news);
}

/// A tool that is taken away stays among the definitions, which keeps the cached prompt valid. The model is told.
void item_reader::add_update(const fields& item) {
  budget_.spend_on(item.find("reasoning"));
  budget_.spend_on(item.find("text"));
  if (const auto reasoning = item.optional<fields>("reasoning")) {
    if (reasoning->find("experimental")) reasoning->refuse("experimental", "is not supported");
    if (reasoning->find("effort")) updates_["reasoning"] = reasoning->object();
  }
  if (const auto* text = item.find("text")) updates_["text"] = *text;
  const fields changes = item.within("tools");
  for (const auto& [name, news] : {std::pair{"add", "These tools are now available too:"},
                                   std::pair{"remove", "These tools are no longer available:"},
                                   std::pair{"replace", "Only these tools are now available:"}}) {
    const auto entries = changes.optional<std::vector<fields>>(name);
    if (!entries) continue;
    std::string note = std::string("[") + news;
    json::value definitions = json::array();
    for (const fields& entry : *entries) {
      if (const auto* definition = entry.find("definition")) definitions.get_array().push_back(*definition);
      const fields named = entry.within("definition").within("reference");
      note += ' ' + (named.find("name") ? tools_.shown_name(named.text("namespace"), named.text("name"))
                                        : std::string(named.text("type")));
    }
    bring_tools(&definitions);
    history_.say("system", history_.content().take(note + ']'));
  }
}

/// What this server made and has lost, the client can send in full. What another one made, it could not.
void item_reader::add_referred(const fields& reference) {
  const std::string_view id = reference.text("id");
  const auto response = response_of(id);
  if (!response)
    return history_.say("system", history_.content().leave_out("An earlier item", "another server has it"));
  const auto [items, is_new] = outputs_.try_emplace(*response);
  if (const auto kept = is_new ? stored_.find(*response) : nullptr) {
    items->second = std::move(parse_remembered(kept->output, budget_)["output"].as_array());
  }
  const auto* found =
      std::ranges::find(items->second, id, [](const json::value& each) { return fields(each).text("id"); });
  if (found != items->second.end()) return add(fields(*found));
  throw coded_error("item_not_found", reference.path_of("id"),
                    "this server no longer has the item " + detail::quote(id) + "; send the item itself instead");
}

}  // namespace moraine::server::responses
