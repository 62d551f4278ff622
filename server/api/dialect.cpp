#include "api/dialect.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/hex.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <random>

#include "moraine/core/quote.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

constexpr std::string_view seal_mark = "6d6f7261696e6531";  // "moraine1"

json::value parse_json(std::string_view text, std::size_t nesting, boost::system::error_code& failure) {
  json::parse_options options;
  options.max_depth = nesting;
  options.numbers = json::number_precision::precise;
  options.allow_invalid_utf16 = true;  // JavaScript cuts strings between surrogates. A lone one becomes U+FFFD.
  return json::parse(text, failure, {}, options);
}

/// llama.cpp's and vLLM's clients send -1 for "off".
std::optional<int> read_top_k(const fields& body) {
  const auto top_k = body.optional<int>("top_k");
  return top_k == -1 ? 0 : top_k;
}

/// Any 64 bits, signed or not. -1 asks for a random seed, as in llama.cpp.
std::optional<std::uint64_t> read_seed(const fields& body) {
  const auto* seed = body.find("seed");
  if (!seed || *seed == -1) return std::nullopt;
  return seed->is_int64() ? static_cast<std::uint64_t>(seed->get_int64()) : body.required<std::uint64_t>("seed");
}

/// In the fields that come from llama.cpp, -1 is no limit.
std::optional<int> read_limit(const fields& body, std::initializer_list<const char*> names) {
  for (const std::string_view name : names) {
    const auto* limit = body.find(name);
    if (limit && (*limit != -1 || name.starts_with("max_"))) return read_count(body, name);
  }
  return std::nullopt;
}

}  // namespace

json::value service::parse(std::string_view body) const {
  if (body.starts_with("\xEF\xBB\xBF")) body.remove_prefix(3);
  boost::system::error_code failure;
  json::value document = parse_json(body, max_nesting, failure);
  if (failure == json::error::too_deep) {
    throw bad_request("body", detail::message("is nested more than ", max_nesting, " levels deep"));
  }
  if (failure) throw bad_request("body", "is not valid JSON in UTF-8 (" + failure.message() + ")");
  if (!document.is_object()) throw bad_request("body", "must be a JSON object");
  for (const auto& [name, value] : request_defaults) {
    if (json::value& field = document.get_object()[name]; field.is_null()) field = value;
  }
  return document;
}

generation service::submit(request wanted, const answer_rules& rules) const {
  const auto* talk = std::get_if<conversation>(&wanted.prompt);
  wanted.constraint = formats.constrain(rules, talk && wanted.calls_tools ? talk->tools : json::array());
  if (!rules.parallel_calls) wanted.max_calls = 1;
  return model.generate(wanted);
}

std::optional<json::object> parse_object(std::string_view text, std::size_t nesting) {
  boost::system::error_code failure;
  json::value parsed = parse_json(text, nesting, failure);
  if (!parsed.is_object()) return std::nullopt;
  return std::move(parsed.get_object());
}

void log_totals(const summary& totals) {
  spdlog::info("prompt of {} tokens ({} cached) at {:.0f} a second, answer of {} at {:.1f}", totals.prompt_tokens,
               totals.cached_tokens, totals.prompt_rate(), totals.answer_tokens, totals.answer_rate());
}

sampling read_sampling(const fields& body) {
  return {
      .repetition_penalty = body.optional<float>(body.find("repeat_penalty") ? "repeat_penalty" : "repetition_penalty"),
      .presence_penalty = body.optional<float>("presence_penalty"),
      .frequency_penalty = body.optional<float>("frequency_penalty"),
      .temperature = body.optional<float>("temperature"),
      .top_k = read_top_k(body),
      .top_p = body.optional<float>("top_p"),
      .min_p = body.optional<float>("min_p"),
      .seed = read_seed(body)};
}

request read_request(const fields& body, std::initializer_list<const char*> limit_names) {
  return {.sampling = read_sampling(body),
          .max_tokens = read_limit(body, limit_names),
          .ignore_eos = body.optional<bool>("ignore_eos").value_or(false),
          .reasoning_budget = read_limit(body, {"thinking_budget_tokens", "reasoning_budget_tokens"})};
}

std::optional<int> read_count(const fields& owner, std::string_view name) {
  const auto count = owner.optional<int>(name);
  if (count && *count < 0) owner.refuse(name, detail::message("must be 0 or more, not ", *count));
  return count;
}

std::optional<reasoning_effort> read_effort(const fields& owner, std::string_view name) {
  constexpr std::array<std::string_view, 7> levels{"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  const auto level = owner.optional<std::string>(name);
  if (!level) return std::nullopt;
  const auto* found = std::ranges::find(levels, *level);
  if (found == levels.end()) {
    owner.refuse(name, "must be none, minimal, low, medium, high, xhigh or max, not " + detail::quote(*level));
  }
  return static_cast<reasoning_effort>(found - levels.begin());
}

conversation read_template_settings(const fields& body) {
  conversation talk{.effort = read_effort(body, "reasoning_effort")};
  if (const auto given = body.optional<fields>("chat_template_kwargs")) {
    for (const auto* name : {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}) {
      if (given->object().contains(name)) given->refuse(name, "is set by the server");
    }
    talk.variables = given->object();
  }
  return talk;
}

std::optional<json_format> read_format(const fields& owner, std::string_view name) {
  const auto given = owner.optional<fields>(name);
  const std::string type = given ? given->required<std::string>("type") : "text";
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema") {
    given->refuse("type", "must be text, json_object or json_schema, not " + detail::quote(type));
  }
  const fields details = given->within("json_schema");
  json_format format{.strict = details.optional<bool>("strict").value_or(false), .field = details.path_of("schema")};
  if (type == "json_schema" || details.find("schema")) format.schema = details.required<fields>("schema").object();
  return format;
}

refusal refusal::of(const std::exception& failure) {
  std::string reason = detail::to_valid_utf8(failure.what());
  if (const auto* long_prompt = dynamic_cast<const prompt_too_long*>(&failure)) {
    // Agents know when to compact by this code and by the wording, so the field's name stays out of it.
    return {400, reason.substr(long_prompt->field().size() + 2), long_prompt->field(), overflow};
  }
  if (const auto* mistake = dynamic_cast<const bad_request*>(&failure)) {
    const auto* coded = dynamic_cast<const coded_error*>(mistake);
    return {400, std::move(reason), detail::to_valid_utf8(mistake->field()), coded ? coded->code() : ""};
  }
  if (dynamic_cast<const device_lost*>(&failure)) return {503, std::move(reason), "", "device_lost"};
  if (dynamic_cast<const load_failed*>(&failure)) return {503, std::move(reason), "", not_loaded};
  return {dynamic_cast<const queue_full*>(&failure) ? 429U : 500U, std::move(reason)};
}

reply refusal::with_body(const json::object& body) const {
  reply refused{.status = status, .body = json::serialize(body)};
  if (status == 429) refused.headers.emplace_back("Retry-After", retry_seconds);
  if (code == not_loaded) refused.headers.emplace_back("Retry-After", "10");
  return refused;
}

std::string random_id(std::string_view prefix) {
  std::random_device random;
  std::string id(prefix);
  boost::algorithm::hex_lower(std::array{random(), random(), random()}, std::back_inserter(id));
  return id;
}

std::string seal(std::string_view reasoning) {
  std::string sealed(seal_mark);
  boost::algorithm::hex_lower(reasoning.begin(), reasoning.end(), std::back_inserter(sealed));
  return sealed;
}

std::string unseal(std::string_view sealed) {
  if (!sealed.starts_with(seal_mark)) return {};
  try {
    return detail::to_valid_utf8(boost::algorithm::unhex(std::string(sealed.substr(seal_mark.size()))));
  } catch (const boost::algorithm::hex_decode_error&) {
    return {};
  }
}

}  // namespace moraine::server
