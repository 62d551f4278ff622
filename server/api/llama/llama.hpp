// The routes that come from llama.cpp's server.
#pragma once

#include "api/fields.hpp"
#include "api/outcome.hpp"
#include "api/refusal.hpp"
#include "api/service.hpp"

namespace moraine::server::llama {

answer complete(const service& served, const fields& body);
answer fill_in(const service& served, const fields& body);

reply tokenize(const service& served, const fields& body);
reply detokenize(const service& served, const fields& body);
reply apply_template(const service& served, const fields& body);

/// OpenAI's form, with the types and the words by which llama.cpp's clients know an error.
reply error_reply(const refusal& problem);

}  // namespace moraine::server::llama
