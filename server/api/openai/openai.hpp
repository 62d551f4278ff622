// OpenAI's two completion APIs, with llama.cpp's additions.
#pragma once

#include <memory>
#include <string>

#include "api/dialect.hpp"

namespace moraine::server::openai {

/// Each translates a request's body and submits it.
answer complete_chat(const service& served, const fields& body);
answer complete_text(const service& served, const fields& body);

/// The form in which a client wants its answer.
struct answer_form {
  const service& served;
  progress_report progress;
  bool streamed = false;
  bool usage_chunk = false;
  bool logprobs = false;
  int prompt_tokens = 0;
};

std::unique_ptr<answer_writer> make_chat_writer(const answer_form& form);
std::unique_ptr<answer_writer> make_text_writer(const answer_form& form);

/// What an error's body has as its `error`.
boost::json::object error_of(const refusal& problem);
reply error_reply(const refusal& problem);

}  // namespace moraine::server::openai
