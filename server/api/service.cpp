#include "api/service.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>

#include "api/outcome.hpp"
#include "api/settings.hpp"
#include "moraine/os/process.hpp"

namespace moraine::server {
namespace {

/// Some templates reason only if they are told to, and have a fixed date unless they get one. llama.cpp does both.
boost::json::object default_variables(const service& served) {
  const auto* given = served.request_defaults.if_contains("chat_template_kwargs");
  boost::json::object variables = given && given->is_object() ? given->get_object() : boost::json::object();
  if (!served.like_llama) return variables;
  if (!served.request_defaults.contains("reasoning_effort")) variables.emplace("enable_thinking", true);
  const auto today = [now = std::time(nullptr)](const char* code) { return detail::os::local_time_field(now, code); };
  variables.emplace("date_string", detail::message(today("%d"), ' ', today("%b"), ' ', today("%Y")));
  return variables;
}

}  // namespace

boost::json::value service::with_defaults(boost::json::value document) const {
  boost::json::object& given = document.get_object();
  const auto fill = [&](const boost::json::object& defaults, const fields& own) {  // Nothing is added while it looks.
    boost::json::object missing;
    for (const auto& [name, value] : defaults) {
      const bool overridden = name == "enable_thinking" && sets_reasoning(fields(document));
      if (!overridden && !gives_setting(own, name)) missing[name] = value;
    }
    return missing;
  };
  boost::json::object missing = fill(request_defaults, fields(document));
  if (const boost::json::object variables = default_variables(*this); !variables.empty()) {
    const fields own = fields(document)["chat_template_kwargs"];
    boost::json::object all = fill(variables, own);
    if (own) all.insert(own.object().begin(), own.object().end());
    missing["chat_template_kwargs"] = std::move(all);
  }
  for (auto& member : missing) given[member.key()] = std::move(member.value());
  return document;
}

void service::check_defaults() const {
  const boost::json::value document = request_defaults;
  const fields body(document);
  const int vocabulary = model.plan().vocabulary;
  for (const token_bias& each : read_request(*this, body).sampling.logit_bias) {
    if (each.id < vocabulary) continue;
    body.refuse("logit_bias", detail::message("token ", each.id, " is outside the vocabulary of ", vocabulary));
  }
  if (auto format = read_answer_format(body)) formats.constrain(*std::move(format));
}

generation service::submit(request& wanted, const answer_rules& rules) const {
  static const boost::json::array no_tools;
  const auto* talk = std::get_if<conversation>(&wanted.prompt);
  wanted.constraint = formats.constrain(rules, talk && wanted.calls_tools ? talk->tools : no_tools);
  if (!rules.parallel_calls) wanted.max_calls = 1;
  return model.generate(wanted);
}

void log_totals(const summary& totals) {
  spdlog::info("prompt of {} tokens ({} cached) at {:.0f} a second, answer of {} at {:.1f}", totals.prompt_tokens,
               totals.cached_tokens, totals.prompt_rate(), totals.answer_tokens, totals.answer_rate());
}

}  // namespace moraine::server
