// The scores by which a layer picks its experts and its blocks of tokens, in plain F32. A near tie may go either way,
// so a choice is judged by the score that it gives away.
#pragma once

#include "moraine/check/reference_attention.hpp"

namespace moraine::detail::reference {

/// Of one row: how far the mean score of the chosen is from that of the best as many, and the scores' deviation.
struct regret {
  double lost = 0, spread = 0;
};

inline regret regret_of(std::vector<float> scores, std::span<const std::int32_t> chosen) {
  const auto count = static_cast<double>(scores.size());
  const double mean = std::reduce(scores.begin(), scores.end(), 0.0) / count;
  double lost = 0, squares = 0;
  for (const float each : scores) squares += std::pow(each - mean, 2);
  for (const int each : chosen) lost -= scores.at(each);
  std::ranges::sort(scores, std::greater{}, [](float score) { return std::isnan(score) ? 0 : score; });
  lost += std::reduce(scores.begin(), scores.begin() + std::ssize(chosen), 0.0);
  return {std::abs(lost) / static_cast<double>(chosen.size()), std::sqrt(squares / count)};
}

/// For each checked row.
inline std::vector<regret> routing(const layer& at_hand) {
  const probed input = at_hand.model.post_norms ? probed::router_in : probed::ffn_in;
  const table logits = at_hand.weights.times("ffn_gate_inp", at_hand.shown(input, at_hand.rows.first));
  std::vector<regret> rows;
  rows.reserve(logits.rows);
  for (int t = 0; t < logits.rows; ++t)
    rows.push_back(regret_of({logits[t], logits[t] + logits.width}, at_hand.seen.experts[at_hand.rows.first + t]));
  return rows;
}

/// The same for sparse attention. A row that may keep all its blocks has no choice to make.
inline std::vector<regret> block_choice(const layer& at_hand) {
  const model_config& c = at_hand.model;
  const checked_rows checked = at_hand.rows;
  const int ratio = 1 << at_hand.own().attention.block_shift, size = c.index_size;
  std::vector<regret> rows(checked.count());
  if (checked.end <= c.index_tokens) return rows;
  table queries = at_hand.weights.times("indexer.q_proj", at_hand.shown(probed::mixer_in, checked.first));
  table keys = at_hand.weights.times("indexer.k_proj", at_hand.shown(probed::mixer_in, 0));
  for (int first = 0; first + ratio <= keys.rows; first += ratio) {  // A block's first row gets its mean.
    for (int t = first + 1; t < first + ratio; ++t) add_scaled(keys[first], 1, keys[t], size);
    for (int i = 0; i < size; ++i) keys[first][i] /= ratio;
  }
  normalize_and_rotate(at_hand, queries, checked.first, c.index_heads, "indexer.q_norm.weight");
  normalize_and_rotate(at_hand, keys, 0, 1, "indexer.k_norm.weight");
  for (int t = 0; t < queries.rows; ++t) {
    std::vector<float> scores((checked.first + t + 1) / ratio);
    if (std::ssize(scores) * ratio <= c.index_tokens) continue;
    for (int block = 0; block < std::ssize(scores); ++block) {
      const float* key = keys[block * ratio];
      for (int h = 0; h < c.index_heads; ++h)
        scores[block] += std::max(0.0F, std::transform_reduce(key, key + size, queries[t] + at(h, size), 0.0F));
    }
    rows[t] = regret_of(scores, at_hand.seen.blocks[checked.first + t]);
  }
  return rows;
}

}  // namespace moraine::detail::reference
