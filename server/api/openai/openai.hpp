// OpenAI's two completion APIs, with the additions of llama.cpp and vLLM.
#pragma once

#include <memory>

#include "api/choice_writer.hpp"
#include "api/fields.hpp"
#include "api/refusal.hpp"

namespace moraine::server::openai {

/// Each translates a request's body and submits it.
answer complete_chat(const service& served, const fields& body);
answer complete_text(const service& served, const fields& body);

/// The prompt that `complete_chat` would submit.
std::vector<token> chat_prompt(const service& served, const fields& body);

std::unique_ptr<choice_writer> make_chat_writer(const choice_form& form);
std::unique_ptr<choice_writer> make_text_writer(const choice_form& form);

/// What an error's body has as its `error`.
boost::json::object error_of(const refusal& problem);
reply error_reply(const refusal& problem);

}  // namespace moraine::server::openai
