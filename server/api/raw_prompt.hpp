// Prompts that pass through no chat template.
#pragma once

#include <string_view>
#include <vector>

#include "api/choice_writer.hpp"
#include "api/fields.hpp"

namespace moraine::server {

/// `prompt`: a text, a list of token ids with texts among them, or a list of such prompts.
std::vector<echo> read_prompts(const service& served, const fields& body);

/// The prompt for the text between `prefix` and `suffix`. Each of `files` has a `text` and maybe a `filename`.
/// Gives `wanted` the tokens that end such a text. Throws `bad_request` for `field` if the model has no such prompt.
std::vector<token> fill_in_prompt(const service& served, const char* field, std::string_view prefix,
                                  std::string_view suffix, const std::vector<fields>& files, request& wanted);

}  // namespace moraine::server
