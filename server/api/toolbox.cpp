#include "api/toolbox.hpp"

#include <spdlog/spdlog.h>

#include <boost/json/serialize.hpp>

#include "api/lark.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

constexpr std::size_t max_name_bytes = 256;

std::string read_name(const fields& definition) {
  auto name = definition.required<std::string>("name");
  if (name.empty() || name.size() > max_name_bytes) {
    definition.refuse("name", detail::message("must have from 1 to ", max_name_bytes, " bytes"));
  }
  return name;
}

json::object object_schema(json::object properties) {
  return {{"type", "object"}, {"properties", std::move(properties)}};
}

json::object custom_schema(const fields& definition) {
  std::string about = "The tool's whole input, as raw text.";
  if (const fields format = definition.within("format"); format.text("type") == "grammar") {
    about += detail::message(" It must follow this ", format.text("syntax"), " grammar:\n", format.text("definition"));
  }
  json::object properties;
  properties[tool::custom_argument] = json::object{{"type", "string"}, {"description", about}};
  json::object schema = object_schema(std::move(properties));
  schema["required"].emplace_array().emplace_back(tool::custom_argument);
  return schema;
}

/// The schema of a custom tool with its grammar as a pattern, which would only confuse the model. Null if it has none.
json::value enforced_schema(const fields& definition) {
  const fields format = definition.within("format");
  if (format.text("type") != "grammar") return nullptr;
  const std::string_view source = format.text("definition");
  const auto pattern = format.text("syntax") == "regex" ? std::string(source) : lark_grammar::as_pattern(source);
  if (!pattern) return nullptr;
  json::value schema = custom_schema(definition);
  schema.at("properties").at(tool::custom_argument).get_object()["pattern"] = "^(?:" + *pattern + ")$";
  schema.get_object()["additionalProperties"] = false;
  return schema;
}

std::optional<tool::kind> kind_of(const fields& definition) {
  const std::string type = definition.optional<std::string>("type").value_or("function");
  if (type == "function" || definition.find("input_schema")) return tool::kind::function;
  if (type == "custom") return tool::kind::custom;
  if (type == tool::search_name && definition.text("execution") == "client") return tool::kind::search;
  return std::nullopt;
}

/// Templates show only a name, a description and parameters, so the rest goes into the description.
std::optional<std::string> description_of(const fields& details, std::string_view space, std::string_view about_space) {
  auto text = details.optional<std::string>("description");
  const auto append = [&](std::string_view title, std::string_view part) {
    text = detail::message(text.value_or(""), text && !text->empty() ? "\n\n" : "", title, ": ", part);
  };
  if (const auto* examples = details.find("input_examples")) append("Examples of input", json::serialize(*examples));
  if (const auto* output = details.find("output_schema")) append("Schema of the output", json::serialize(*output));
  if (!about_space.empty()) append(detail::message("About the tools of ", space), about_space);
  return text;
}

/// Codex calls its default namespace `functions`, and its prompts name the tools there without it.
std::string joined(std::string_view space, std::string_view name) {
  if (space.empty() || space == "functions") return std::string(name);
  return detail::message(space, space.ends_with("__") ? "" : "__", name);
}

}  // namespace

void toolbox::add(const fields& definition, const std::string& space, std::string_view about_space) {
  if (definition.text("type") == "namespace") {
    const auto name = read_name(definition);
    std::string about = definition.optional<std::string>("description").value_or("");  // Once is enough.
    for (const fields& inner : definition.required<std::vector<fields>>("tools"))
      add(inner, name, std::exchange(about, {}));
    return;
  }
  const auto type = kind_of(definition);
  if (!type) {
    left_out_ += (left_out_.empty() ? "" : ", ") + std::string(definition.text("type"));
    return;
  }
  const fields details = definition.within("function");
  const std::string name = type == tool::kind::search ? tool::search_name : read_name(details);
  const char* schema_name = details.find("input_schema") ? "input_schema" : "parameters";
  const auto schema = details.optional<fields>(schema_name);
  const auto description = description_of(details, space, about_space);
  const bool strict = details.optional<bool>("strict").value_or(false);

  std::string& shown = shown_names_[{space, name}];
  if (shown.empty()) {
    shown = joined(space, name);
    while (by_shown_name_.contains(shown)) shown += '_';
    by_shown_name_[shown].place = functions_.size();
    functions_.emplace_back(nullptr);
  }
  json::object function{{"name", shown}};
  if (description) function["description"] = *description;
  function["parameters"] = type == tool::kind::custom ? custom_schema(details)
                           : schema                   ? schema->object()
                                                      : object_schema({});
  entry& known = by_shown_name_[shown];
  known.tool = {name, space, *type};
  known.strict_schema = strict ? details.path_of(schema_name) : "";
  known.enforced = type == tool::kind::custom ? enforced_schema(details) : nullptr;
  functions_[known.place] = json::object{{"type", "function"}, {"function", std::move(function)}};
}

void toolbox::add_listed(const fields& body) {
  if (!body.find("tools")) return;
  for (const fields& definition : body.required<std::vector<fields>>("tools")) add(definition, "");
}

void toolbox::add_lenient(const json::value* definitions) {
  if (!definitions || !definitions->is_array()) return;
  for (const json::value& definition : definitions->get_array()) {
    try {
      add(fields(definition, "tools"), "");
    } catch (const bad_request& mistake) {
      left_out_ += (left_out_.empty() ? "" : ", ") + std::string(mistake.what());
    }
  }
}

std::string toolbox::shown_name(std::string_view space, std::string_view name) const {
  const auto found = shown_names_.find({std::string(space), std::string(name)});
  return found == shown_names_.end() ? joined(space, name) : found->second;
}

tool toolbox::called(const std::string& shown) const {
  const auto found = by_shown_name_.find(shown);
  return found == by_shown_name_.end() ? tool{shown} : found->second.tool;
}

answer_rules toolbox::offer(const fields& body, request& wanted) {
  if (!left_out_.empty()) spdlog::info("left out tools that this server cannot offer: {}", detail::quote(left_out_));
  answer_rules rules{.parallel_calls = body.optional<bool>("parallel_tool_calls").value_or(true)};
  read_choice(body, wanted, rules);
  if (rules.call_required && functions_.empty()) body.refuse("tool_choice", "asks for a call, but there is no tool");
  for (const auto& [shown, known] : by_shown_name_) {
    if (wanted.calls_tools && !known.strict_schema.empty()) rules.strict_tools[shown] = known.strict_schema;
    if (wanted.calls_tools && !known.enforced.is_null()) rules.schemas[shown] = known.enforced;
  }
  std::get<conversation>(wanted.prompt).tools = std::move(functions_);
  return rules;
}

void toolbox::read_choice(const fields& body, request& wanted, answer_rules& rules) const {
  const auto* given = body.find("tool_choice");
  if (!given) return;
  std::string mode(body.text("tool_choice"));
  if (!given->is_string()) {
    const auto choice = body.required<fields>("tool_choice");
    mode = choice.required<std::string>("type");
    if (choice.optional<bool>("disable_parallel_tool_use").value_or(false)) rules.parallel_calls = false;
    if (mode == "function" || mode == "custom" || mode == "tool") {
      rules.allowed_tools.emplace(1, chosen_name(choice));
      rules.parallel_calls = false;
      mode = "required";
    } else if (mode == "allowed_tools") {
      const fields allowed = choice.within("allowed_tools");
      rules.allowed_tools.emplace();
      for (const fields& each : allowed.required<std::vector<fields>>("tools")) {
        if (kind_of(each)) rules.allowed_tools->push_back(chosen_name(each));
      }
      mode = allowed.optional<std::string>("mode").value_or("auto");
    }
  }
  wanted.calls_tools = mode != "none";
  rules.call_required = mode == "required" || mode == "any";
  if (wanted.calls_tools && !rules.call_required && mode != "auto") {
    body.refuse("tool_choice", "must be auto, none, required or one of the tools, not " + detail::quote(mode));
  }
}

std::string toolbox::chosen_name(const fields& choice) const {
  const fields details = choice.within("function");
  const auto name = details.required<std::string>("name");
  std::string shown = shown_name(details.text("namespace"), name);
  if (!by_shown_name_.contains(shown)) details.refuse("name", detail::quote(name) + " is not among the tools");
  return shown;
}

}  // namespace moraine::server
