// What changes single logits before a token is drawn: biases, and the penalties for what the text already has.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "moraine/engine/decode/sampler_values.hpp"

namespace moraine::detail {

/// Added to the logit of a banned token. That stays above a masked one's, so a constraint still holds if all that it
/// allows is banned.
inline constexpr float ban = -1e30F;

using token_speller = std::function<std::string_view(token)>;

class penalties {
 public:
  penalties(sampling_values values, std::span<const token> prompt, token_speller spell);

  void hold_back(std::vector<token> tokens, int length);

  /// Whether `apply` may change anything.
  bool active() const { return penalizes_ || !values_.logit_bias.empty() || answer_length_ < least_length_; }

  void apply(std::span<float> logits);

  /// Takes the answer's next token.
  void note(token id);

 private:
  void remember(token id);
  void note_breakers(token id);
  bool is_breaker(token id) const;
  void penalize_repeats(std::span<float> logits);

  sampling_values values_;
  token_speller spell_;
  bool penalizes_;
  std::vector<token> held_back_;
  int least_length_ = 0, answer_length_ = 0;

  // Kept only if `penalizes_`.
  std::vector<token> text_;                               ///< The prompt and the answer.
  std::unordered_map<token, int> in_window_, in_answer_;  ///< How often each occurs.
  std::string last_bytes_;                                ///< Of the text: enough for the start of any breaker.
  int since_breaker_ = 0;                                 ///< In tokens.
  std::vector<int> matched_;
};

}  // namespace moraine::detail
