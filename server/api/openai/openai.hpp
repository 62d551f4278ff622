// OpenAI's two completion APIs, with the additions of llama.cpp and vLLM.
#pragma once

#include <memory>

#include "api/choice_writer.hpp"
#include "api/fields.hpp"
#include "api/refusal.hpp"

namespace moraine::server::openai {

/// Each translates a request's body and submits it. With `adds_content` the text also stands where llama.cpp has it.
answer complete_chat(const service& served, const fields& body);
answer complete_text(const service& served, const fields& body, bool adds_content);

/// Of a body whose fields have been checked.
std::pair<request, answer_rules> read_chat(const service& served, const fields& body);

/// The number of alternatives, if the body asks for scores in the way of a chat.
std::optional<int> read_chat_logprobs(const fields& body);

/// The prompt that `complete_chat` would submit.
conversation chat_prompt(const service& served, const fields& body);

/// `prompt` is shown if there is one.
std::unique_ptr<choice_writer> make_chat_writer(const choice_form& form, std::optional<std::string> prompt);
std::unique_ptr<choice_writer> make_text_writer(const choice_form& form, bool adds_content);

/// What an error's body has as its `error`.
boost::json::object error_of(const refusal& problem);
reply error_reply(const refusal& problem);

}  // namespace moraine::server::openai
