#include "api/settings.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <span>

#include "api/ids.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

// Names of one setting. The first that a request has counts.
using synonyms = std::span<const char* const>;
constexpr std::array limit_names{"max_output_tokens", "max_completion_tokens", "max_tokens", "n_predict",
                                 "max_new_tokens"};
constexpr std::array budget_names{"thinking_budget_tokens", "reasoning_budget_tokens", "thinking_budget",
                                  "thinking_token_budget", "reasoning_budget"};
constexpr std::array penalty_names{"repeat_penalty", "repetition_penalty"};
constexpr std::array stop_names{"stop_sequences", "stop", "stopping_strings"};
constexpr std::array window_names{"repeat_last_n", "repetition_penalty_range"};
constexpr std::array effort_names{"none", "minimal", "low", "medium", "high", "xhigh", "max"};

const char* first_given(const fields& body, synonyms names) {
  const auto found = std::ranges::find_if(names, [&](const char* name) { return body.find(name) != nullptr; });
  return found == names.end() ? names.front() : *found;
}

/// -1 is no limit, as in llama.cpp and LM Studio. So is the -2 that llama.cpp has for "until the context is full".
std::optional<int> read_limit(const fields& owner, std::string_view name) {
  const auto limit = read_count(owner, name, name == "n_predict" ? -2 : -1);
  return limit >= 0 ? limit : std::nullopt;
}

std::optional<int> read_reasoning_budget(const fields& body) {
  for (const auto& [owner, name] : {std::pair{"thinking", "budget_tokens"}, std::pair{"reasoning", "max_tokens"}}) {
    const auto* given = body.find(owner);
    if (given && given->is_object() && body.within(owner).find(name)) return read_limit(body.within(owner), name);
  }
  return read_limit(body, first_given(body, budget_names));
}

std::vector<std::string> read_stop(const fields& body) {
  const char* name = first_given(body, stop_names);
  const auto* stop = body.find(name);
  if (!stop) return {};
  if (stop->is_array() || name == stop_names.front()) return body.required<std::vector<std::string>>(name);
  if (!stop->is_string()) body.refuse(name, "must be a string or an array of strings");
  return {body.required<std::string>(name)};
}

/// OpenAI's object by token id. llama.cpp also takes pairs, text for its tokens, and `false` for a ban.
std::vector<token_bias> read_biases(const service& served, const fields& body) {
  std::vector<token_bias> biases;
  prompt_budget budget = served.budget("logit_bias");
  const auto add = [&](const json::value& target, const json::value& amount) {
    if (!amount.is_number() && amount != false)
      body.refuse("logit_bias", "a bias must be a number, or false for a ban");
    const float bias = amount.is_number() ? amount.to_number<float>() : -std::numeric_limits<float>::infinity();
    budget.spend_on(&target);
    const auto number = target.try_to_number<token>();
    if (!number && !target.is_string()) body.refuse("logit_bias", "a token must be an id or a text");
    const auto ids = number ? std::vector{*number} : served.model.tokenize(target.get_string());
    for (const token id : ids) biases.push_back({id, bias});
    if (std::cmp_greater(biases.size(), served.model.plan().vocabulary)) {
      body.refuse("logit_bias", "has more entries than the model has tokens");
    }
  };
  const auto* given = body.find("logit_bias");
  if (given && given->is_array()) {
    for (const json::value& pair : given->get_array()) {
      if (!pair.is_array() || pair.get_array().size() != 2)
        body.refuse("logit_bias", "must have pairs of token and bias");
      add(pair.at(0), pair.at(1));
    }
  } else if (given) {
    const auto by_name = body.required<fields>("logit_bias");
    for (const auto& [name, amount] : by_name.object()) {
      std::int64_t id = 0;
      const auto [end, failure] = std::from_chars(name.data(), name.data() + name.size(), id);
      add(failure == std::errc() && end == name.data() + name.size() ? json::value(id) : json::value(name), amount);
    }
  }
  return biases;
}

std::vector<token> read_stop_tokens(const service& served, const fields& body) {
  auto ids = body.optional<std::vector<token>>("stop_token_ids").value_or(std::vector<token>());
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  const int vocabulary = served.model.plan().vocabulary;
  if (!ids.empty() && (ids.front() < 0 || ids.back() >= vocabulary)) {
    body.refuse("stop_token_ids", detail::message("has a token outside the vocabulary of ", vocabulary));
  }
  return ids;
}

/// A key has no line break, so no salt leads into another key's scope. A scope of its own finds nothing cached.
std::string read_cache_scope(const service& served, const fields& body) {
  constexpr std::size_t max_salt = 1024;
  std::string salt = body.optional<std::string>("cache_salt").value_or("");
  if (salt.size() > max_salt) body.refuse("cache_salt", detail::message("may have ", max_salt, " bytes"));
  if (body.optional<bool>("cache_prompt") == false) salt = random_id("");
  return salt.empty() ? served.key : served.key + '\n' + salt;
}

}  // namespace

bool gives_setting(const fields& body, std::string_view name) {
  if (name == "grammar" || name == "json_schema") return names_format(body);
  for (const synonyms names :
       std::initializer_list<synonyms>{limit_names, budget_names, penalty_names, stop_names, window_names}) {
    if (std::ranges::find(names, name) != names.end()) return body.find(first_given(body, names)) != nullptr;
  }
  return body.find(name) != nullptr;
}

bool sets_reasoning(const fields& body) {
  return read_reasoning_switch(body).has_value() || body.find("reasoning_effort") ||
         body.within("reasoning").find("effort") || body.within("output_config").find("effort");
}

std::optional<int> read_count(const fields& owner, std::string_view name, int least) {
  const auto* given = owner.find(name);
  if (!given) return std::nullopt;
  const double count = given->is_number() ? given->to_number<double>() : 0;
  if (!given->is_number() || count != std::floor(count)) owner.refuse(name, "must be an integer");
  if (count < least) owner.refuse(name, detail::message("must be ", least, " or more, not ", count));
  return static_cast<int>(std::min<double>(count, std::numeric_limits<int>::max()));
}

request read_request(const service& served, const fields& body) {
  request wanted{.sampling = read_sampling(body),
                 .max_tokens = read_limit(body, first_given(body, limit_names)),
                 .stop = read_stop(body),
                 .ignore_eos = body.optional<bool>("ignore_eos").value_or(false),
                 .reasoning_budget = read_reasoning_budget(body),
                 .stop_tokens = read_stop_tokens(served, body),
                 .min_tokens = read_count(body, "min_tokens").value_or(0),
                 .shows_control_tokens = body.optional<bool>("skip_special_tokens") == false,
                 .cache_scope = read_cache_scope(served, body)};
  wanted.sampling.logit_bias = read_biases(served, body);
  return wanted;
}

std::optional<reasoning_effort> read_effort(const fields& owner, std::string_view name) {
  const auto level = owner.optional<std::string>(name);
  if (!level) return std::nullopt;
  const auto* found = std::ranges::find(effort_names, *level);
  if (found == effort_names.end()) {
    owner.refuse(name, "must be none, minimal, low, medium, high, xhigh or max, not " + detail::quote(*level));
  }
  return static_cast<reasoning_effort>(found - effort_names.begin());
}

std::optional<bool> read_reasoning_switch(const fields& body) {
  if (const auto* thinking = body.find("thinking")) {
    return thinking->is_bool() ? thinking->get_bool() : body.required<fields>("thinking").text("type") != "disabled";
  }
  if (const auto reasoning = body.optional<fields>("reasoning"); reasoning && reasoning->find("enabled")) {
    return reasoning->required<bool>("enabled");
  }
  if (!body.text("think").empty()) return read_effort(body, "think") != reasoning_effort::none;
  return body.optional<bool>(body.find("think") ? "think" : "enable_thinking");
}

conversation read_template_settings(const fields& body, prompt_budget& budget) {
  for (const auto* name : {"chat_template_kwargs", "documents", "tools"}) budget.spend_on(body.find(name));
  conversation talk{.effort = read_effort(body, body.text("think").empty() ? "reasoning_effort" : "think")};
  if (const auto given = body.optional<fields>("chat_template_kwargs")) {
    for (const auto* name : {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}) {
      if (given->object().contains(name)) given->refuse(name, "is set by the server");
    }
    given->optional<bool>("enable_thinking");  // A template would take the text "false" for true.
    talk.variables = given->object();
  }
  if (const auto* documents = body.find("documents")) talk.variables["documents"] = *documents;

  // The fields further down override those above, which may be the server's defaults.
  if (const auto reasons = read_reasoning_switch(body)) {
    if (!*reasons) talk.effort = reasoning_effort::none;
    if (*reasons && talk.effort == reasoning_effort::none) talk.effort.reset();
    talk.variables["enable_thinking"] = *reasons;
  }
  if (const auto reasoning = body.optional<fields>("reasoning")) {
    if (reasoning->find("effort") && read_reasoning_switch(body) != false)
      talk.effort = read_effort(*reasoning, "effort");
    if (const auto kept = reasoning->text("context"); kept == "current_turn" || kept == "all_turns") {
      talk.variables["preserve_thinking"] = kept == "all_turns";
    }
  }
  return talk;
}

}  // namespace moraine::server
