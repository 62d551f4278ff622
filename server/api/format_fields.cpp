// The form that an answer must have, under the names of OpenAI, llama.cpp and vLLM.
#include <algorithm>
#include <array>

#include "api/settings.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server {
namespace {

/// Front ends send these while their box is blank.
bool is_blank(const boost::json::value* value) {
  return !value || *value == "" || *value == boost::json::object() || *value == boost::json::array();
}

/// vLLM also takes a schema as text.
json_format read_loose_schema(const fields& owner, std::string_view name) {
  const std::string_view text = owner.text(name);
  auto schema = text.empty() ? owner.required<fields>(name).object() : parse_object(text);
  if (!schema) owner.refuse(name, "must be a JSON schema");
  return {.schema = *std::move(schema), .strict = false, .field = owner.path_of(name)};
}

}  // namespace

bool names_format(const fields& body) {
  const auto has = [&](const char* name) { return !is_blank(body.find(name)); };
  const auto has_within = [&](const char* name) {
    return has(name) && body.find(name)->is_object() && !is_blank(body.within(name).find("format"));
  };
  constexpr std::array names{"response_format", "output_format", "json_schema",    "grammar",           "guided_json",
                             "guided_regex",    "guided_choice", "guided_grammar", "structured_outputs"};
  return std::ranges::any_of(names, has) || has_within("text") || has_within("output_config");
}

std::optional<json_format> read_format(const fields& owner, std::string_view name) {
  if (is_blank(owner.find(name))) return std::nullopt;
  const auto given = owner.required<fields>(name);
  const auto type = given.required<std::string>("type");
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema") {
    given.refuse("type", "must be text, json_object or json_schema, not " + detail::quote(type));
  }
  const fields details = given.within("json_schema");
  json_format format{.strict = details.optional<bool>("strict").value_or(false), .field = details.path_of("schema")};
  if (type == "json_schema" || !is_blank(details.find("schema")))
    format.schema = details.required<fields>("schema").object();
  return format;
}

std::optional<answer_format> read_answer_format(const fields& body, std::optional<json_format> own) {
  std::optional<answer_format> chosen;
  const auto field_of = [](const answer_format& format) {
    return std::visit([](const auto& each) { return each.field; }, format);
  };
  const auto take = [&](answer_format format) {
    if (chosen) throw bad_request(field_of(format), "cannot be combined with " + field_of(*chosen));
    chosen = std::move(format);
  };
  const auto take_from = [&](const fields& owner, const std::string& prefix) {
    if (const auto name = prefix + "json"; !is_blank(owner.find(name))) take(read_loose_schema(owner, name));
    if (const auto name = prefix + "grammar"; !is_blank(owner.find(name))) {
      take(gbnf_format{owner.required<std::string>(name), owner.path_of(name)});
    }
    if (const auto name = prefix + "regex"; !is_blank(owner.find(name))) {
      take(regex_format{owner.required<std::string>(name), owner.path_of(name)});
    }
    if (const auto name = prefix + "choice"; !is_blank(owner.find(name))) {
      take(choice_format{owner.required<std::vector<std::string>>(name), owner.path_of(name)});
    }
  };

  if (!is_blank(body.find("json_schema"))) take(read_loose_schema(body, "json_schema"));
  if (!is_blank(body.find("grammar"))) take(gbnf_format{body.required<std::string>("grammar"), "grammar"});
  take_from(body, "guided_");
  if (const auto outputs = body.optional<fields>("structured_outputs")) {
    take_from(*outputs, "");
    if (outputs->optional<bool>("json_object") == true)
      take(json_format{.strict = false, .field = outputs->path_of("json_object")});
  }
  if (!own) own = read_format(body, "response_format");
  // Clients ask for a JSON object as well as for a schema, to suit several servers.
  const bool implied =
      own && chosen && std::holds_alternative<json_format>(*chosen) && own->schema == json_format{}.schema;
  if (own && !implied) take(*std::move(own));
  return chosen;
}

}  // namespace moraine::server
