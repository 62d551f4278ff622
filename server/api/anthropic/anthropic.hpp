// Anthropic's Messages API.
#pragma once

#include "api/dialect.hpp"

namespace moraine::server::anthropic {

answer create_message(const service& served, const fields& body);
reply count_tokens(const service& served, const fields& body);

reply error_reply(const refusal& problem);

}  // namespace moraine::server::anthropic
