// What a caller asks of the engine.
#pragma once

#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/engine/sampling.hpp"

namespace moraine {

/// A chat, for the model's template to render. None of its strings can become a control token.
struct conversation {
  boost::json::array messages{};    ///< Objects with `role`, `content` and perhaps `reasoning_content`.
  boost::json::object variables{};  ///< Further template variables, such as `enable_thinking`.
};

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
};

}  // namespace moraine
