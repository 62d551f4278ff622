// The fields that mean the same in every dialect.
#pragma once

#include <optional>
#include <string_view>

#include "api/fields.hpp"
#include "api/service.hpp"

namespace moraine::server {

/// Whether the body has the field, under this name or another.
bool gives_setting(const fields& body, std::string_view name);

/// Whether it has a switch for reasoning, or an effort.
bool sets_reasoning(const fields& body);

/// An integer from `least` up. One that is too large for an `int` is as good as the largest.
std::optional<int> read_count(const fields& owner, std::string_view name, int least = 0);

/// All that does not depend on the model, checked for its range.
sampling read_sampling(const fields& body);

/// The values in force, under llama.cpp's names. `defaults` has them all.
boost::json::object describe_sampling(const sampling& given, const sampling& defaults);

/// All but the prompt, the tools and `logprobs`.
request read_request(const service& served, const fields& body);

std::optional<reasoning_effort> read_effort(const fields& owner, std::string_view name);

/// Whether the request turns reasoning on or off, in the spelling of any client.
std::optional<bool> read_reasoning_switch(const fields& body);

/// A conversation that has only its variables and its effort so far. Charges for those and for the tools.
conversation read_template_settings(const fields& body, prompt_budget& budget);

/// The member `name`, as in `response_format`. Empty for free text.
std::optional<json_format> read_format(const fields& owner, std::string_view name);

/// Whether the body says, in any dialect, which form the answer has. Free text is one.
bool names_format(const fields& body);

/// The one format among `own`, which the dialect has read, and the fields that all share. Empty for free text.
std::optional<answer_format> read_answer_format(const fields& body, std::optional<json_format> own = {});

}  // namespace moraine::server
