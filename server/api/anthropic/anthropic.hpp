// Anthropic's Messages API.
#pragma once

#include "api/fields.hpp"
#include "api/refusal.hpp"
#include "api/service.hpp"

namespace moraine::server::anthropic {

answer create_message(const service& served, const fields& body);
reply count_tokens(const service& served, const fields& body);

std::unique_ptr<answer_writer> make_writer(const std::string& model_id, const fields& body, int prompt_tokens);

reply error_reply(const refusal& problem);

}  // namespace moraine::server::anthropic
