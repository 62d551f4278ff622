#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "moraine/engine/decode/sampler_penalties.hpp"

namespace moraine::detail {

penalties::penalties(sampling_values values, std::span<const token> prompt, token_speller spell)
    : values_(std::move(values)),
      spell_(std::move(spell)),
      penalizes_(values_.repetition_penalty != 1 || values_.presence_penalty != 0 || values_.frequency_penalty != 0 ||
                 values_.dry_multiplier > 0) {
  std::erase(values_.dry_breakers, "");
  if (!penalizes_) return;
  for (const token id : prompt) remember(id);
}

void penalties::hold_back(std::vector<token> tokens, int length) {
  held_back_ = std::move(tokens);
  least_length_ = length;
}

void penalties::note(token id) {
  ++answer_length_;
  if (!penalizes_) return;
  ++in_answer_[id];
  remember(id);
}

void penalties::remember(token id) {
  text_.push_back(id);
  if (values_.dry_multiplier > 0) note_breakers(id);
  if (values_.repetition_penalty == 1) return;
  ++in_window_[id];
  const int window = values_.repetition_window;
  if (window == sampling::whole_text || std::cmp_less_equal(text_.size(), window)) return;
  const token leaving = text_[text_.size() - 1 - window];
  if (--in_window_[leaving] == 0) in_window_.erase(leaving);
}

/// A breaker may be spread over several tokens. It counts from the one in which it ends.
void penalties::note_breakers(token id) {
  const std::size_t before = last_bytes_.size();
  last_bytes_ += spell_(id);
  std::size_t longest = 0;
  ++since_breaker_;
  for (const std::string& breaker : values_.dry_breakers) {
    if (last_bytes_.find(breaker, before - std::min(before, breaker.size() - 1)) != std::string::npos)
      since_breaker_ = 0;
    longest = std::max(longest, breaker.size());
  }
  last_bytes_.erase(0, last_bytes_.size() - std::min(last_bytes_.size(), longest));
}

bool penalties::is_breaker(token id) const {
  const std::string_view bytes = spell_(id);
  return std::ranges::any_of(values_.dry_breakers,
                             [&](const std::string& each) { return bytes.find(each) != bytes.npos; });
}

void penalties::apply(std::span<float> logits) {
  const auto add = [&](token id, float bias) {
    if (std::isfinite(logits[id])) logits[id] = std::max(logits[id] + bias, ban);
  };
  for (const token_bias& each : values_.logit_bias) add(each.id, each.bias);
  if (answer_length_ < least_length_) {
    for (const token id : held_back_) add(id, ban);
  }
  for (const auto& [id, count] : in_window_) {
    float& logit = logits[id];
    logit = logit > 0 ? logit / values_.repetition_penalty : logit * values_.repetition_penalty;
  }
  for (const auto& [id, count] : in_answer_) {
    logits[id] -= values_.presence_penalty + values_.frequency_penalty * static_cast<float>(count);
  }
  if (values_.dry_multiplier > 0) penalize_repeats(logits);
}

/// DRY, in time that is linear in the window: the Z algorithm, run backwards from the end of the text.
void penalties::penalize_repeats(std::span<float> logits) {
  constexpr double most = 1e20;  // Far short of a ban.
  const int length = static_cast<int>(text_.size());
  const int window = values_.dry_window == sampling::whole_text ? length : std::min(length, values_.dry_window);
  if (since_breaker_ < values_.dry_allowed_length) return;
  const auto back = [&](int distance) { return text_[length - 1 - distance]; };

  // `matched_[k]`: how many of the text's last tokens also stand k tokens earlier. [left, right) is the furthest match.
  matched_.assign(window, 0);
  std::unordered_map<token, int> longest;
  for (int k = 1, left = 0, right = 0; k < window; ++k) {
    int size = k < right ? std::min(matched_[k - left], right - k) : 0;
    while (k + size < window && back(size) == back(k + size)) ++size;
    matched_[k] = size;
    if (k + size > right) {
      left = k;
      right = k + size;
    }
    size = std::min(size, since_breaker_);
    if (size < values_.dry_allowed_length) continue;
    int& known = longest[back(k - 1)];
    known = std::max(known, size);
  }
  for (const auto& [id, size] : longest) {
    if (is_breaker(id)) continue;
    const double penalty =
        values_.dry_multiplier * std::pow(double{values_.dry_base}, size - values_.dry_allowed_length);
    logits[id] -= static_cast<float>(std::min(penalty, most));
  }
}

}  // namespace moraine::detail
