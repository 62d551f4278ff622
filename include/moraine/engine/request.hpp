// What a caller asks of the engine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "moraine/chat/conversation.hpp"
#include "moraine/core/base.hpp"
#include "moraine/engine/constraint.hpp"
#include "moraine/engine/sampling.hpp"

namespace moraine {

struct request {
  static constexpr int max_logprobs = 20;
  static constexpr std::size_t max_stop_strings = 64;
  static constexpr std::size_t max_stop_bytes = 1024;

  /// Raw text, in which special tokens may be spelled out; token ids; or a chat.
  std::variant<std::string, std::vector<token>, conversation> prompt{};
  moraine::sampling sampling{};
  std::optional<int> max_tokens{};  ///< The room left in the context always limits an answer. 0 only reads the prompt.
  std::vector<std::string> stop{};  ///< Looked for in the content, never in the reasoning.
  bool ignore_eos = false;          ///< The model's end tokens do not end the answer.
  std::optional<int> logprobs{};    ///< Reports each token's log-probability, and this many alternatives.
  std::optional<int> reasoning_budget{};  ///< Reasoning is closed after this many tokens, and the answer begins.
  bool calls_tools = true;                ///< Otherwise tools are shown, but a call is left out of the answer.
  std::optional<int> max_calls{};         ///< The answer ends with this many tool calls.
  std::shared_ptr<moraine::constraint> constraint{};  ///< Serves this request alone.

  std::vector<token> stop_tokens{};   ///< Each ends the answer as the model's end tokens do, even with `ignore_eos`.
  int min_tokens = 0;                 ///< Neither kind is drawn before the answer has this many tokens.
  bool shows_control_tokens = false;  ///< The answer spells out tokens such as `<|im_start|>`.

  /// With `logprobs`: before the answer comes a `delta` without text for each of the prompt's tokens but the first.
  bool scores_prompt = false;

  /// Prompts share cached prefixes only if this is the same. It may be a secret: no file holds it.
  std::string cache_scope{};

  /// With `logprobs`: an answer's scores are those with which its tokens were drawn, after all `sampling`.
  bool scores_draws = false;
};

}  // namespace moraine
