// How the next token is drawn.
#pragma once

#include <cstdint>
#include <optional>

#include "moraine/core/base.hpp"

namespace moraine {

/// Applied in the order listed. Whatever is left empty comes from the model's `general.sampling.*` keys.
struct sampling {
  std::optional<float> repetition_penalty{};  ///< Scales down the logits of tokens in the prompt or the answer. 1: off.
  std::optional<float> presence_penalty{};    ///< Subtracted from the logit of each token in the answer.
  std::optional<float> frequency_penalty{};   ///< The same, once for each time the token occurs.
  std::optional<float> temperature{};         ///< 0 takes the likeliest token.
  std::optional<int> top_k{};                 ///< 0: off.
  std::optional<float> top_p{};               ///< 1: off.
  std::optional<float> min_p{};               ///< Relative to the likeliest token. 0: off.
  std::optional<std::uint64_t> seed{};        ///< By default random, or 0 with `wishes::deterministic`.
};

/// A token with the natural logarithm of the probability that the model gave it, before any `sampling`.
struct scored_token {
  token id = 0;
  float logprob = 0;
};

}  // namespace moraine
