// OpenAI's two completion APIs, with llama.cpp's additions.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include "fields.hpp"
#include "moraine/engine/engine.hpp"
#include "outcome.hpp"

namespace moraine::server::openai {

/// Each translates a request's body and submits it.
answer complete_chat(engine& model, const std::string& model_id, const fields& body);
answer complete_text(engine& model, const std::string& model_id, const fields& body);

/// The sampling fields, not yet checked for their ranges.
sampling read_sampling(const fields& body);

/// The form in which a client wants its answer.
struct answer_form {
  const engine& model;  ///< Spells the tokens in `logprobs`.
  std::string model_id;
  bool streamed = false;
  bool usage_chunk = false;
  bool logprobs = false;
};

std::unique_ptr<answer_writer> make_chat_writer(const answer_form& form);
std::unique_ptr<answer_writer> make_text_writer(const answer_form& form);

reply error_reply(const std::exception& failure);
reply error_reply(unsigned status, std::string_view reason);

}  // namespace moraine::server::openai
