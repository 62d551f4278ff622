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

inline void keep_top_k(std::vector<candidate>& candidates, int count) {
  if (std::cmp_greater_equal(count, candidates.size())) return;
  std::ranges::partial_sort(candidates, candidates.begin() + count, ranks_higher);
  candidates.resize(count);
}

inline void sharpen(std::vector<candidate>& candidates, float temperature) {
  if (temperature == 0) return keep_top_k(candidates, 1);
  for (candidate& each : candidates) each.score = std::pow(each.score, 1 / temperature);
}

/// Weights under an equal share of what top-p discards add up to less than that, so they go without being sorted.
inline double top_p_floor(float mass, double total, std::size_t count) {
  return (1.0 - mass) * total / static_cast<double>(count);
}

/// Weights under `floor` go in any case. They count towards the `total`, also those that have gone already.
inline void keep_top_p(std::vector<candidate>& candidates, float mass, double total, double floor) {
  drop_below(candidates, std::clamp<double>(floor, least_weight, 1));
  std::ranges::sort(candidates, ranks_higher);
  candidates.resize(count_to_reach(candidates, mass * total));
}

inline void keep_typical(std::vector<candidate>& candidates, float mass) {
  drop_below(candidates, least_weight);
  const double total = total_score(candidates);
  // A token's surprise is as far from the entropy as its weight's logarithm is from the mean of those.
  double sum = 0;
  for (const candidate& each : candidates) sum += each.score * std::log(each.score);
  const double typical = std::exp(sum / total);

  // Weights under the floor come after all that are as near as the highest, and together are less than is discarded.
  drop_below(candidates, std::min(top_p_floor(mass, total, candidates.size()), typical * typical) / 2);

  // A heap, since the mass is usually reached after a few of many.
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
