// How the next token is drawn.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "moraine/core/base.hpp"

namespace moraine {

/// A step that reshapes or narrows the distribution.
enum class sampling_step { temperature, top_k, typical_p, top_p, min_p, xtc };

struct token_bias {
  token id = 0;
  float bias = 0;  ///< Minus infinity bans the token.
};

/// First come `logit_bias`, the penalties, DRY and `top_n_sigma`, and then the `steps`. Whatever is left empty comes
/// from the model's `general.sampling.*` keys.
struct sampling {
  static constexpr int whole_text = -1;    ///< As a window.
  static constexpr int usual_window = 64;  ///< llama.cpp's, in tokens.

  std::optional<float> repetition_penalty{};  ///< Scales down the logits of tokens in `repetition_window`. 1: off.
  std::optional<float> presence_penalty{};    ///< Subtracted from the logit of each token in the answer.
  std::optional<float> frequency_penalty{};   ///< The same, once for each time the token occurs.
  std::optional<float> temperature{};         ///< 0 takes the likeliest token.
  std::optional<int> top_k{};                 ///< 0: off.
  std::optional<float> top_p{};               ///< 1: off.
  std::optional<float> min_p{};               ///< Relative to the likeliest token. 0: off.
  std::optional<std::uint64_t> seed{};        ///< By default random, or 0 with `wishes::deterministic`.

  /// The last tokens of prompt and answer. By default `whole_text`, but `usual_window` for the model's own penalty.
  std::optional<int> repetition_window{};
  std::optional<float> top_n_sigma{};  ///< Keeps logits within so many standard deviations of the highest. 0: off.
  std::optional<float> typical_p{};    ///< Keeps this mass of the tokens whose surprise is nearest the entropy. 1: off.

  /// With this probability, of the tokens that are at least as likely as `xtc_threshold` only the last stays. 0: off.
  std::optional<float> xtc_probability{};
  std::optional<float> xtc_threshold{};

  /// DRY: a token that would extend a repeat of n tokens loses `dry_multiplier * dry_base ^ (n - dry_allowed_length)`,
  /// unless n is less than that length. 0: off.
  std::optional<float> dry_multiplier{};
  std::optional<float> dry_base{};
  std::optional<int> dry_allowed_length{};
  std::optional<int> dry_window{};
  std::optional<std::vector<std::string>> dry_breakers{};  ///< No repeat reaches back across one of these.

  std::vector<token_bias> logit_bias{};
  std::optional<std::vector<sampling_step>> steps{};  ///< One that is left out is off. Default: all, as declared.
};

/// Throws `bad_request` for a value that is out of range for every model.
void check(const sampling& given);

/// A token with the natural logarithm of the probability that the model gave it, before any `sampling`.
struct scored_token {
  token id = 0;
  float logprob = 0;
};

}  // namespace moraine
