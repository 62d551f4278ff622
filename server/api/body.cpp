#include "api/body.hpp"

#include <algorithm>
#include <boost/json/parse.hpp>

#include "api/refusal.hpp"
#include "moraine/core/byte_order_mark.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

/// By the signs between them, before the parser has allocated anything. An empty list or object counts twice.
std::size_t count_values(std::string_view text) {
  std::size_t values = 1;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char sign = text[i];
    if (sign == '"') in_string = !in_string;
    if (sign == '\\') ++i;
    values += !in_string && (sign == ',' || sign == ':' || sign == '[' || sign == '{');
  }
  return values;
}

bool has_too_many_values(std::string_view text) {
  return text.size() >= max_json_values && count_values(text) > max_json_values;
}

json::value parse_json(std::string_view text, std::size_t nesting, boost::system::error_code& failure) {
  json::parse_options options;
  options.max_depth = nesting;
  options.numbers = json::number_precision::precise;
  options.allow_invalid_utf16 = true;  // JavaScript cuts strings between surrogates. A lone one becomes U+FFFD.
  return json::parse(text, failure, {}, options);
}

}  // namespace

json::value parse_body(std::string_view text) {
  text = without_bom(text);
  if (has_too_many_values(text))
    throw bad_request("body", detail::message("has more than ", max_json_values, " values"));
  boost::system::error_code failure;
  json::value document = parse_json(text, max_nesting, failure);
  if (failure == json::error::too_deep) {
    throw bad_request("body", detail::message("is nested more than ", max_nesting, " levels deep"));
  }
  if (failure) throw bad_request("body", "is not valid JSON in UTF-8 (" + failure.message() + ")");
  if (!document.is_object()) throw bad_request("body", "must be a JSON object");
  return document;
}

std::string_view model_named_in(const json::object& body) {
  const json::value* name = body.if_contains("model");
  return name && name->is_string() ? std::string_view(name->get_string()) : std::string_view();
}

std::optional<json::object> parse_object(std::string_view text, std::size_t nesting) {
  if (has_too_many_values(text)) return std::nullopt;
  boost::system::error_code failure;
  json::value parsed = parse_json(text, nesting, failure);
  if (!parsed.is_object()) return std::nullopt;
  return std::move(parsed.get_object());
}

void prompt_budget::spend(std::size_t bytes) {
  const std::size_t limit = floor_bytes + token_bytes * static_cast<std::size_t>(context_);
  spent_ += bytes;
  if (spent_ <= limit) return;
  throw coded_error(
      refusal::overflow, field_,
      detail::message("prompt is too long: more than ", limit, " bytes, for a context of ", context_, " tokens"));
}

std::size_t prompt_budget::cost_of_text(std::string_view text) {
  const auto is_escaped = [](char byte) {
    return byte >= 0 && byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t';
  };
  return text.size() + 5 * static_cast<std::size_t>(std::ranges::count_if(text, is_escaped));
}

std::size_t prompt_budget::cost_of(const json::value& value) {
  std::size_t cost = token_bytes + (value.is_string() ? cost_of_text(value.get_string()) : 0);
  if (const auto* list = value.if_array()) {
    for (const json::value& each : *list) cost += cost_of(each);
  } else if (const auto* members = value.if_object()) {
    for (const auto& member : *members) cost += token_bytes + cost_of_text(member.key()) + cost_of(member.value());
  }
  return cost;
}

void prompt_budget::spend_on_json(std::string_view text) { spend(text.size() + token_bytes * count_values(text)); }

}  // namespace moraine::server
