// From a row of logits to the next token.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "moraine/core/logit_view.hpp"
#include "moraine/engine/decode/sampler_penalties.hpp"
#include "moraine/engine/decode/sampler_values.hpp"

namespace moraine {
struct request;
}

namespace moraine::detail {

class tokenizer;

struct candidate {
  token id;
  float score;  ///< A logit, or a weight in proportion to the probability.
};

/// Fills `best` with the `count` (at least 1) highest logits, descending; of equal ones, the lowest id first.
/// One pass over the row, or over the few runs that its peaks leave in question. Throws `error` if any logit is not
/// finite.
void select_highest(logit_view logits, int count, std::vector<candidate>& best);

struct token_scores {
  float chosen;
  std::vector<scored_token> likeliest;
};

/// The log-probabilities of `chosen` and of the `count` likeliest tokens.
token_scores score_tokens(logit_view logits, token chosen, int count);

/// Draws the tokens of one answer.
class sampler {
 public:
  /// Only DRY needs `spell`.
  sampler(const sampling_values& values, std::uint64_t seed, std::span<const token> prompt, token_speller spell = {});

  /// Bans `tokens` until the answer has `length` tokens.
  void hold_back(std::vector<token> tokens, int length) { penalties_.hold_back(std::move(tokens), length); }

  /// Draws a token and counts it as part of the answer. Throws `error` if any logit is not finite.
  /// `allowed` is empty or a `constraint`'s mask. Throws `bad_request` if that allows nothing.
  token next(logit_view logits, std::span<const std::uint32_t> allowed = {});

  /// Counts a token that was not drawn here as part of the answer.
  void note(token forced);

  /// The log-probabilities with which the latest token and the `count` likeliest could be drawn. Those that could not
  /// are left out.
  token_scores score_draw(token chosen, int count) const;

 private:
  void exclude(std::span<const std::uint32_t> allowed);
  token draw(logit_view logits);
  void weigh(float peak, float temperature);
  float next_min_p(std::span<const sampling_step> remaining) const;
  void take_step(std::span<const sampling_step> remaining);
  double uniform();

  sampling_values values_;  ///< Its `steps` are only those that do something.
  penalties penalties_;
  std::mt19937_64 random_;
  std::vector<float> adjusted_;  ///< (vocabulary)
  std::vector<candidate> candidates_;
};

/// Throws `bad_request` for a value out of range, or a token outside the vocabulary.
sampler make_sampler(const request& wanted, const sampling_values& defaults, std::uint64_t default_seed,
                     std::span<const token> prompt, const tokenizer& vocabulary);

}  // namespace moraine::detail
