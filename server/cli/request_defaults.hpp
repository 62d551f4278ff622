// The defaults that flags give for a request's fields are read as a request is, so they have the same names and limits.
#pragma once

#include "api/fields.hpp"
#include "api/settings.hpp"

namespace moraine::server {

/// A chat with no message yet. Throws `bad_request` for a value that would make every request fail.
inline request chat_request(const boost::json::object& defaults) {
  const boost::json::value document = defaults;
  const fields body(document);
  conversation talk{.effort = read_effort(body, "reasoning_effort")};
  if (const auto variables = body.optional<fields>("chat_template_kwargs")) talk.variables = variables->object();
  request wanted{.prompt = std::move(talk),
                 .sampling = read_sampling(body),
                 .max_tokens = read_count(body, "n_predict"),
                 .stop = body.optional<std::vector<std::string>>("stop").value_or(std::vector<std::string>()),
                 .ignore_eos = body.optional<bool>("ignore_eos").value_or(false),
                 .reasoning_budget = read_count(body, "reasoning_budget_tokens")};
  check(wanted.sampling);
  return wanted;
}

}  // namespace moraine::server
