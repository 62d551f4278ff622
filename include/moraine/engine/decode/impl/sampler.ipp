#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "moraine/core/error.hpp"
#include "moraine/engine/decode/sampler.hpp"
#include "moraine/gguf/metadata.hpp"

namespace moraine::detail {
namespace {

template <class T>
void replace_value(T& value, const std::optional<T>& given, const char* name, T least, T most) {
  if (!given) return;
  if (!(*given >= least && *given <= most)) {
    throw bad_request(name, message("must be from ", least, " to ", most, ", not ", *given));
  }
  value = *given;
}

template <class T>
std::optional<T> recommended(const gguf::metadata& meta, const std::string& name) {
  const std::string key = "general.sampling." + name;
  return meta.contains(key) ? std::optional(meta.get<T>(key)) : std::nullopt;
}

constexpr auto ranks_higher = [](const candidate& a, const candidate& b) {
  return a.score > b.score || (a.score == b.score && a.id < b.id);
};

/// Whether all `Count` logits are finite and at most `bar`. Free of branches, so that it compiles to SIMD.
template <std::size_t Count>
bool none_above(const float* logits, float bar) {
  int all = -1;
  for (std::size_t i = 0; i < Count; ++i) {
    all &= -static_cast<int>(logits[i] <= bar) & -static_cast<int>(logits[i] >= std::numeric_limits<float>::lowest());
  }
  return all != 0;
}

double total_score(std::span<const candidate> candidates) {
  return std::transform_reduce(candidates.begin(), candidates.end(), 0.0, std::plus{},
                               [](const candidate& each) { return double{each.score}; });
}

/// How many leading weights it takes for their sum to reach `mass`; at least one.
std::size_t count_to_reach(std::span<const candidate> candidates, double mass) {
  std::size_t count = 0;
  do {
    mass -= candidates[count++].score;
  } while (mass > 0 && count < candidates.size());
  return count;
}

}  // namespace

sampling_values sampling_values::with(const sampling& given) const {
  sampling_values values = *this;
  replace_value(values.repetition_penalty, given.repetition_penalty, "repetition_penalty", 0.01F, 100.F);
  replace_value(values.presence_penalty, given.presence_penalty, "presence_penalty", -2.F, 2.F);
  replace_value(values.frequency_penalty, given.frequency_penalty, "frequency_penalty", -2.F, 2.F);
  replace_value(values.temperature, given.temperature, "temperature", 0.F, 100.F);
  replace_value(values.top_k, given.top_k, "top_k", 0, std::numeric_limits<int>::max());
  replace_value(values.top_p, given.top_p, "top_p", 0.F, 1.F);
  replace_value(values.min_p, given.min_p, "min_p", 0.F, 1.F);
  return values;
}

sampling_values recommended_sampling(const gguf::metadata& meta) {
  sampling given{.repetition_penalty = recommended<float>(meta, "penalty_repeat"),
                 .temperature = recommended<float>(meta, "temp"),
                 .top_k = recommended<int>(meta, "top_k"),
                 .top_p = recommended<float>(meta, "top_p"),
                 .min_p = recommended<float>(meta, "min_p")};
  if (given.top_k == -1) given.top_k = 0;  // Some checkpoints say "off" this way.
  const bool names_a_filter = given.top_k || given.top_p || given.min_p;
  return (names_a_filter ? sampling_values{.top_k = 0, .top_p = 1, .min_p = 0} : sampling_values{}).with(given);
}

void select_highest(logit_view logits, int count, std::vector<candidate>& best) {
  constexpr std::size_t block = 64;
  static_assert(logit_view::run % block == 0);
  const auto keep = std::min(static_cast<std::size_t>(count), logits.size());
  const auto keep_best = [&] {
    std::ranges::nth_element(best, best.begin() + keep - 1, ranks_higher);
    best.resize(keep);
  };

  // `bar` is a logit that `keep` earlier tokens have reached, or lies under `keep` peaks. Most blocks stay below it.
  float bar = -std::numeric_limits<float>::infinity();
  if (keep <= logits.peaks.size()) {
    std::vector<float> highest(keep);
    std::ranges::partial_sort_copy(logits.peaks, highest, std::greater{});
    bar = std::nextafter(highest.back(), bar);
  }
  best.clear();
  for (std::size_t first = 0; first < logits.size(); first += block) {
    if (!logits.peaks.empty() && logits.peaks[first / logit_view::run] <= bar) continue;
    const std::size_t end = std::min(first + block, logits.size());
    if (end - first == block && none_above<block>(&logits[first], bar)) continue;
    for (std::size_t i = first; i < end; ++i) {
      if (!std::isfinite(logits[i])) {
        throw error(
            message("the model computed a logit of ", logits[i], " for token ", i, "; its weights may be damaged"));
      }
      if (logits[i] > bar) best.push_back({static_cast<token>(i), logits[i]});
    }
    if (best.size() >= 2 * keep) {
      keep_best();
      bar = best.back().score;
    }
  }
  keep_best();
  std::ranges::sort(best, ranks_higher);
}

token_scores score_tokens(logit_view logits, token chosen, int count) {
  std::vector<candidate> best;
  select_highest(logits, std::max(count, 1), best);
  const float peak = best.front().score;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  const auto logprob = [&](token id) { return static_cast<float>(double{logits[id]} - peak - std::log(total)); };

  token_scores scores{logprob(chosen), {}};
  if (count > 0) {
    for (const candidate& each : best) scores.likeliest.push_back({each.id, logprob(each.id)});
  }
  return scores;
}

sampler::sampler(const sampling_values& values, std::uint64_t seed, std::span<const token> prompt)
    : values_(values),
      penalizes_(values.repetition_penalty != 1 || values.presence_penalty != 0 || values.frequency_penalty != 0),
      random_(seed) {
  if (values.repetition_penalty != 1) {
    for (const token id : prompt) occurrences_.try_emplace(id, 0);
  }
}

token sampler::next(logit_view logits, std::span<const std::uint32_t> allowed) {
  if (!penalizes_ && allowed.empty()) return draw(logits);
  adjusted_.assign(logits.begin(), logits.end());
  penalize();
  if (!allowed.empty()) exclude(allowed);
  const token chosen = draw(adjusted_);
  if (penalizes_) ++occurrences_[chosen];
  return chosen;
}

/// The lowest finite logit has a weight of 0 at any temperature.
void sampler::exclude(std::span<const std::uint32_t> allowed) {
  bool any = false;
  for (std::size_t id = 0; id < adjusted_.size(); ++id) {
    const bool stays = (allowed[id / 32] >> id % 32 & 1) != 0;
    any |= stays;
    adjusted_[id] = stays ? adjusted_[id] : std::numeric_limits<float>::lowest();
  }
  if (!any) throw bad_request("constraint", "allows no token of the model's vocabulary to come next");
}

void sampler::penalize() {
  for (const auto& [id, count] : occurrences_) {
    float& logit = adjusted_[id];
    logit = logit > 0 ? logit / values_.repetition_penalty : logit * values_.repetition_penalty;
    if (count > 0) logit -= values_.presence_penalty + values_.frequency_penalty * static_cast<float>(count);
  }
}

token sampler::draw(logit_view logits) {
  const bool greedy = values_.temperature == 0;
  const bool has_top_k = values_.top_k > 0 && static_cast<std::size_t>(values_.top_k) < logits.size();
  select_highest(logits, has_top_k && !greedy ? values_.top_k : 1, candidates_);
  if (greedy) return candidates_.front().id;

  const float peak = candidates_.front().score;
  if (!has_top_k) {
    candidates_.resize(logits.size());
    for (std::size_t i = 0; i < logits.size(); ++i) candidates_[i] = {static_cast<token>(i), logits[i]};
  }
  for (candidate& each : candidates_) each.score = std::exp((each.score - peak) / values_.temperature);
  drop_unlikely();

  // In (0, 1]. The standard distributions differ between libraries, and a seed should not.
  const double uniform = static_cast<double>((random_() >> 11) + 1) * 0x1p-53;
  return candidates_[count_to_reach(candidates_, uniform * total_score(candidates_)) - 1].id;
}

/// Applies top-p and min-p to weights of which the highest is 1.
void sampler::drop_unlikely() {
  // Weights under an equal share of what top-p discards add up to less than that, so they go without being sorted.
  const double total = total_score(candidates_);
  const double share = (1.0 - values_.top_p) * total / static_cast<double>(candidates_.size());
  const double least = std::max<double>({share, values_.min_p, std::numeric_limits<float>::min()});
  std::erase_if(candidates_, [least](const candidate& each) { return each.score < least; });
  if (values_.top_p < 1) {
    std::ranges::sort(candidates_, ranks_higher);
    candidates_.resize(count_to_reach(candidates_, values_.top_p * total));
  }
}

}  // namespace moraine::detail
