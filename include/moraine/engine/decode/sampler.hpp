// From a row of logits to the next token.
#pragma once

#include <random>
#include <span>
#include <unordered_map>
#include <vector>

#include "moraine/core/logit_view.hpp"
#include "moraine/engine/sampling.hpp"

namespace moraine::gguf {
class metadata;
}

namespace moraine::detail {

/// `sampling` with every gap filled. These values serve a model that names none; they are llama.cpp's.
struct sampling_values {
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float temperature = 0.8F;
  int top_k = 40;
  float top_p = 0.95F;
  float min_p = 0.05F;

  /// These values with the given ones in their place. Throws `bad_request` for one that is out of range.
  sampling_values with(const sampling& given) const;
};

/// A model that recommends any filter gets only the filters it names. Throws `bad_request` for a value out of range.
sampling_values recommended_sampling(const gguf::metadata& meta);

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
  sampler(const sampling_values& values, std::uint64_t seed, std::span<const token> prompt);

  /// Draws a token and counts it as part of the answer. Throws `error` if any logit is not finite.
  /// `allowed` is empty or a `constraint`'s mask. Throws `bad_request` if that allows nothing.
  token next(logit_view logits, std::span<const std::uint32_t> allowed = {});

 private:
  void penalize();
  void exclude(std::span<const std::uint32_t> allowed);
  token draw(logit_view logits);
  void drop_unlikely();

  sampling_values values_;
  bool penalizes_;
  std::mt19937_64 random_;
  std::unordered_map<token, int> occurrences_;  ///< In the answer: 0 for a token that only the prompt has.
  std::vector<float> adjusted_;                 ///< (vocabulary)
  std::vector<candidate> candidates_;
};

}  // namespace moraine::detail
