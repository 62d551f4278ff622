#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "moraine/core/error.hpp"
#include "moraine/engine/decode/impl/sampler_penalties.ipp"
#include "moraine/engine/decode/impl/sampler_values.ipp"
#include "moraine/engine/decode/sampler.hpp"
#include "moraine/engine/decode/sampler_filters.hpp"
#include "moraine/engine/decode/sampler_sums.hpp"
#include "moraine/engine/request.hpp"
#include "moraine/text/tokenizer.hpp"

namespace moraine::detail {
namespace {

/// Whether all `Count` logits are finite and at most `bar`. Free of branches, so that it compiles to SIMD.
template <std::size_t Count>
bool none_above(const float* logits, float bar) {
  int all = -1;
  for (std::size_t i = 0; i < Count; ++i) {
    all &= -static_cast<int>(logits[i] <= bar) & -static_cast<int>(logits[i] >= std::numeric_limits<float>::lowest());
  }
  return all != 0;
}

/// Those of at least `least`, in the order of their ids. All must be finite.
void select_from(logit_view logits, float least, std::vector<candidate>& chosen) {
  constexpr std::size_t block = 64;
  const float bar = std::nextafter(least, -std::numeric_limits<float>::infinity());
  chosen.clear();
  for (std::size_t first = 0; first < logits.size(); first += block) {
    if (!logits.peaks.empty() && logits.peaks[first / logit_view::run] < least) continue;
    const std::size_t end = std::min(first + block, logits.size());
    if (end - first == block && none_above<block>(&logits[first], bar)) continue;
    std::size_t count = chosen.size();
    chosen.resize(count + block);
    for (std::size_t i = first; i < end; ++i) {
      chosen[count] = {static_cast<token>(i), logits[i]};
      count += logits[i] >= least;
    }
    chosen.resize(count);
  }
}

void check_token(const char* field, token id, const tokenizer& vocabulary) {
  if (id >= 0 && id < vocabulary.size()) return;
  throw bad_request(field, message("token ", id, " is outside the vocabulary of ", vocabulary.size()));
}

}  // namespace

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
  const double total = total_weight(logits, peak, 1);
  const auto logprob = [&](token id) { return static_cast<float>(double{logits[id]} - peak - std::log(total)); };

  token_scores scores{logprob(chosen), {}};
  if (count > 0) {
    for (const candidate& each : best) scores.likeliest.push_back({each.id, logprob(each.id)});
  }
  return scores;
}

sampler::sampler(const sampling_values& values, std::uint64_t seed, std::span<const token> prompt, token_speller spell)
    : values_(values), penalties_(values, prompt, std::move(spell)), random_(seed) {
  std::erase_if(values_.steps, [&](sampling_step step) { return !values.changes_anything(step); });
}

token sampler::next(logit_view logits, std::span<const std::uint32_t> allowed) {
  if (penalties_.active() || !allowed.empty()) {
    adjusted_.assign(logits.begin(), logits.end());
    penalties_.apply(adjusted_);
    if (!allowed.empty()) exclude(allowed);
    logits = adjusted_;
  }
  const token chosen = draw(logits);
  penalties_.note(chosen);
  return chosen;
}

void sampler::note(token forced) {
  candidates_ = {{forced, 1}};
  penalties_.note(forced);
}

token_scores sampler::score_draw(token chosen, int count) const {
  const double total = total_score(candidates_);
  const auto logprob = [&](const candidate& each) { return static_cast<float>(std::log(each.score / total)); };
  std::vector<candidate> best(std::min(static_cast<std::size_t>(count), candidates_.size()));
  std::ranges::partial_sort_copy(candidates_, best, ranks_higher);
  token_scores scores{logprob(*std::ranges::find(candidates_, chosen, &candidate::id)), {}};
  for (const candidate& each : best) scores.likeliest.push_back({each.id, logprob(each)});
  return scores;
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

/// A leading temperature is part of making the weights. A leading filter spares weighing most of the row.
token sampler::draw(logit_view logits) {
  std::span<const sampling_step> steps = values_.steps;
  const auto take_leading = [&](sampling_step step) {
    const bool leads = !steps.empty() && steps.front() == step;
    if (leads) steps = steps.subspan(1);
    return leads;
  };
  const float temperature = take_leading(sampling_step::temperature) ? values_.temperature : 1;
  const bool greedy = temperature == 0;
  const bool has_top_k = take_leading(sampling_step::top_k) && std::cmp_less(values_.top_k, logits.size());
  select_highest(logits, has_top_k && !greedy ? values_.top_k : 1, candidates_);
  const float peak = candidates_.front().score;
  if (greedy) {
    candidates_.front().score = 1;
    return candidates_.front().id;
  }

  constexpr float lowest = std::numeric_limits<float>::lowest();
  const bool has_sigma = values_.top_n_sigma > 0;
  const float least = has_sigma ? static_cast<float>(peak - values_.top_n_sigma * deviation_of(logits, peak)) : lowest;
  const auto logit_under = [&](double weight) {  // With room for rounding: the filter itself still follows.
    return static_cast<float>(peak + temperature * (std::log(std::clamp<double>(weight, least_weight, 1)) - 0.01));
  };
  if (has_top_k) {
    drop_below(candidates_, least);
    weigh(peak, temperature);
  } else if (!has_sigma && take_leading(sampling_step::top_p)) {
    const double total = total_weight(logits, peak, temperature);
    const double floor = std::max<double>(top_p_floor(values_.top_p, total, logits.size()), next_min_p(steps));
    select_from(logits, logit_under(floor), candidates_);
    weigh(peak, temperature);
    keep_top_p(candidates_, values_.top_p, total, floor);
  } else {
    select_from(logits, std::max(least, logit_under(next_min_p(steps))), candidates_);
    weigh(peak, temperature);
  }
  for (; !steps.empty(); steps = steps.subspan(1)) take_step(steps);
  drop_below(candidates_, least_weight);
  return candidates_[count_to_reach(candidates_, uniform() * total_score(candidates_)) - 1].id;
}

void sampler::weigh(float peak, float temperature) {
  for (candidate& each : candidates_) each.score = std::exp((each.score - peak) / temperature);
}

/// 0 unless that is the next step.
float sampler::next_min_p(std::span<const sampling_step> remaining) const {
  return !remaining.empty() && remaining.front() == sampling_step::min_p ? values_.min_p : 0;
}

void sampler::take_step(std::span<const sampling_step> remaining) {
  switch (remaining.front()) {
    case sampling_step::temperature: return sharpen(candidates_, values_.temperature);
    case sampling_step::top_k: return keep_top_k(candidates_, values_.top_k);
    case sampling_step::typical_p: return keep_typical(candidates_, values_.typical_p);
    case sampling_step::top_p: {
      const double total = total_score(candidates_), floor = top_p_floor(values_.top_p, total, candidates_.size());
      return keep_top_p(candidates_, values_.top_p, total, std::max<double>(floor, next_min_p(remaining.subspan(1))));
    }
    case sampling_step::min_p: return drop_below(candidates_, values_.min_p);
    case sampling_step::xtc:
      if (uniform() <= values_.xtc_probability) drop_top_choices(candidates_, values_.xtc_threshold);
      return;
  }
}

/// In (0, 1]. The standard distributions differ between libraries, and a seed should not.
double sampler::uniform() { return static_cast<double>((random_() >> 11) + 1) * 0x1p-53; }

sampler make_sampler(const request& wanted, const sampling_values& defaults, std::uint64_t default_seed,
                     std::span<const token> prompt, const tokenizer& vocabulary) {
  for (const token_bias& each : wanted.sampling.logit_bias) check_token("logit_bias", each.id, vocabulary);
  for (const token id : wanted.stop_tokens) check_token("stop_tokens", id, vocabulary);
  if (wanted.min_tokens < 0) throw bad_request("min_tokens", message("must be 0 or more, not ", wanted.min_tokens));
  sampling_values values = defaults.with(wanted.sampling);
  for (const token id : vocabulary.suppressed()) values.logit_bias.push_back({id, ban});
  sampler made(values, wanted.sampling.seed.value_or(default_seed), prompt,
               [vocabulary](token id) { return vocabulary.bytes(id); });
  std::vector<token> endings = wanted.stop_tokens;
  endings.insert(endings.end(), vocabulary.end_tokens().begin(), vocabulary.end_tokens().end());
  made.hold_back(std::move(endings), wanted.min_tokens);
  return made;
}

}  // namespace moraine::detail
