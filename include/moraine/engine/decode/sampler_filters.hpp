// The steps that narrow a list of weights. Each gets one whose highest is 1, and leaves one like that, never empty.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "moraine/engine/decode/sampler.hpp"

namespace moraine::detail {

inline constexpr float least_weight = std::numeric_limits<float>::min();

inline constexpr auto ranks_higher = [](const candidate& a, const candidate& b) {
  return a.score > b.score || (a.score == b.score && a.id < b.id);
};

inline double total_score(std::span<const candidate> candidates) {
  return std::transform_reduce(candidates.begin(), candidates.end(), 0.0, std::plus{},
                               [](const candidate& each) { return double{each.score}; });
}

/// How many leading weights it takes for their sum to reach `mass`; at least one.
inline std::size_t count_to_reach(std::span<const candidate> candidates, double mass) {
  std::size_t count = 0;
  do {
    mass -= candidates[count++].score;
  } while (mass > 0 && count < candidates.size());
  return count;
}

inline void drop_below(std::vector<candidate>& candidates, double least) {
  std::erase_if(candidates, [least](const candidate& each) { return each.score < least; });
}

inline void rescale(std::vector<candidate>& candidates) {
  const float highest = std::ranges::max(candidates, {}, &candidate::score).score;
  for (candidate& each : candidates) each.score /= highest;
}

/// The standard deviation of the logits of tokens that are neither banned nor masked.
inline double deviation_of(std::span<const float> logits) {
  double count = 0, sum = 0, squares = 0;
  for (const double logit : logits) {
    if (logit < ban / 2) continue;
    count += 1;
    sum += logit;
    squares += logit * logit;
  }
  return count == 0 ? 0 : std::sqrt(std::max(0.0, squares - sum * sum / count) / count);
}

inline void keep_top_k(std::vector<candidate>& candidates, int count) {
  if (std::cmp_greater_equal(count, candidates.size())) return;
  std::ranges::partial_sort(candidates, candidates.begin() + count, ranks_higher);
  candidates.resize(count);
}

inline void sharpen(std::vector<candidate>& candidates, float temperature) {
  if (temperature == 0) return keep_top_k(candidates, 1);
  for (candidate& each : candidates) each.score = std::pow(each.score, 1 / temperature);
}

/// Weights under `floor` count towards the mass, but go in any case.
inline void keep_top_p(std::vector<candidate>& candidates, float mass, float floor) {
  // Weights under an equal share of what is discarded add up to less than that, so they go without being sorted.
  const double total = total_score(candidates);
  const double share = (1.0 - mass) * total / static_cast<double>(candidates.size());
  drop_below(candidates, std::max<double>({share, floor, least_weight}));
  std::ranges::sort(candidates, ranks_higher);
  candidates.resize(count_to_reach(candidates, mass * total));
}

inline void keep_typical(std::vector<candidate>& candidates, float mass) {
  drop_below(candidates, least_weight);
  const double total = total_score(candidates);
  double mean =
      0;  // Of the weights' logarithms. A token's surprise is as far from the entropy as its own is from this.
  for (const candidate& each : candidates) mean += each.score * std::log(each.score) / total;

  // A heap, since the mass is usually reached after a few of many.
  const double typical = std::exp(mean);
  const auto distance = [&](const candidate& each) {
    return std::pair(std::max(each.score / typical, typical / each.score), each.id);
  };
  std::ranges::make_heap(candidates, std::greater{}, distance);
  auto kept = candidates.end();
  double left = mass * total;
  while (left >= 0 && kept != candidates.begin()) {
    std::ranges::pop_heap(candidates.begin(), kept, std::greater{}, distance);
    left -= (--kept)->score;
  }
  candidates.erase(candidates.begin(), kept);
  rescale(candidates);
}

/// XTC: of the tokens with a probability of `threshold` or more, only the least likely stays.
inline void drop_top_choices(std::vector<candidate>& candidates, float threshold) {
  const double bar = std::max<double>(threshold * total_score(candidates), least_weight);
  const candidate* last = nullptr;
  for (const candidate& each : candidates) {
    if (each.score >= bar && (!last || ranks_higher(*last, each))) last = &each;
  }
  if (!last) return;
  std::erase_if(candidates, [spared = *last](const candidate& each) { return ranks_higher(each, spared); });
  rescale(candidates);
}

}  // namespace moraine::detail
