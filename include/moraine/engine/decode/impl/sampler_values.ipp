#pragma once

#include <algorithm>
#include <limits>

#include "moraine/core/error.hpp"
#include "moraine/engine/decode/sampler_values.hpp"
#include "moraine/gguf/metadata.hpp"

namespace moraine::detail {
namespace {

constexpr std::size_t max_breakers = 64, max_breaker_bytes = 256;
constexpr float max_bias = 10'000;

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

void check_lists(const sampling_values& values) {
  const auto is_long = [](const std::string& text) { return text.size() > max_breaker_bytes; };
  if (values.dry_breakers.size() > max_breakers || std::ranges::any_of(values.dry_breakers, is_long)) {
    throw bad_request("dry_breakers", message("may have ", max_breakers, " strings of ", max_breaker_bytes, " bytes"));
  }
  for (const token_bias& each : values.logit_bias) {
    if (!(each.bias <= max_bias))
      throw bad_request("logit_bias", message("must be at most ", max_bias, ", not ", each.bias));
  }
  for (const sampling_step step : values.steps) {
    if (std::ranges::count(values.steps, step) > 1) throw bad_request("steps", "has a step twice");
  }
}

}  // namespace

sampling_values sampling_values::with(const sampling& given) const {
  constexpr int any = std::numeric_limits<int>::max();
  sampling_values values = *this;
  if (given.repetition_penalty) values.repetition_window = sampling::whole_text;
  replace_value(values.repetition_penalty, given.repetition_penalty, "repetition_penalty", 0.01F, 100.F);
  replace_value(values.presence_penalty, given.presence_penalty, "presence_penalty", -2.F, 2.F);
  replace_value(values.frequency_penalty, given.frequency_penalty, "frequency_penalty", -2.F, 2.F);
  replace_value(values.temperature, given.temperature, "temperature", 0.F, 100.F);
  replace_value(values.top_k, given.top_k, "top_k", 0, any);
  replace_value(values.top_p, given.top_p, "top_p", 0.F, 1.F);
  replace_value(values.min_p, given.min_p, "min_p", 0.F, 1.F);
  replace_value(values.repetition_window, given.repetition_window, "repetition_window", sampling::whole_text, any);
  replace_value(values.top_n_sigma, given.top_n_sigma, "top_n_sigma", 0.F, 100.F);
  replace_value(values.typical_p, given.typical_p, "typical_p", 0.F, 1.F);
  replace_value(values.xtc_probability, given.xtc_probability, "xtc_probability", 0.F, 1.F);
  replace_value(values.xtc_threshold, given.xtc_threshold, "xtc_threshold", 0.F, 1.F);
  replace_value(values.dry_multiplier, given.dry_multiplier, "dry_multiplier", 0.F, 100.F);
  replace_value(values.dry_base, given.dry_base, "dry_base", 1.F, 100.F);
  replace_value(values.dry_allowed_length, given.dry_allowed_length, "dry_allowed_length", 0, any);
  replace_value(values.dry_window, given.dry_window, "dry_window", sampling::whole_text, any);
  if (given.dry_breakers) values.dry_breakers = *given.dry_breakers;
  if (!given.logit_bias.empty()) values.logit_bias = given.logit_bias;
  if (given.steps) values.steps = *given.steps;
  check_lists(values);
  return values;
}

sampling sampling_values::filled() const {
  return {repetition_penalty,
          presence_penalty,
          frequency_penalty,
          temperature,
          top_k,
          top_p,
          min_p,
          std::nullopt,
          repetition_window,
          top_n_sigma,
          typical_p,
          xtc_probability,
          xtc_threshold,
          dry_multiplier,
          dry_base,
          dry_allowed_length,
          dry_window,
          dry_breakers,
          logit_bias,
          steps};
}

bool sampling_values::changes_anything(sampling_step step) const {
  switch (step) {
    case sampling_step::temperature: return temperature != 1;
    case sampling_step::top_k: return top_k > 0;
    case sampling_step::typical_p: return typical_p < 1;
    case sampling_step::top_p: return top_p < 1;
    case sampling_step::min_p: return min_p > 0;
    case sampling_step::xtc: return xtc_probability > 0;
  }
  return false;
}

sampling_values recommended_sampling(const gguf::metadata& meta) {
  sampling given{.repetition_penalty = recommended<float>(meta, "penalty_repeat"),
                 .temperature = recommended<float>(meta, "temp"),
                 .top_k = recommended<int>(meta, "top_k"),
                 .top_p = recommended<float>(meta, "top_p"),
                 .min_p = recommended<float>(meta, "min_p"),
                 .repetition_window = recommended<int>(meta, "penalty_last_n").value_or(sampling::usual_window),
                 .xtc_probability = recommended<float>(meta, "xtc_probability"),
                 .xtc_threshold = recommended<float>(meta, "xtc_threshold")};
  if (given.top_k == -1) given.top_k = 0;  // Some checkpoints say "off" this way.
  const bool names_a_filter = given.top_k || given.top_p || given.min_p;
  return (names_a_filter ? sampling_values{.top_k = 0, .top_p = 1, .min_p = 0} : sampling_values{}).with(given);
}

std::vector<std::string> unapplied_sampling(const gguf::metadata& meta) {
  std::vector<std::string> warnings;
  if (recommended<int>(meta, "mirostat").value_or(0) != 0) {
    warnings.emplace_back("general.sampling.mirostat: Moraine has no Mirostat, and samples with the other defaults");
  }
  if (!recommended<std::string>(meta, "sequence").value_or("").empty()) {
    warnings.emplace_back(
        "general.sampling.sequence: the order of sampling is the usual one, unless a request gives its own");
  }
  return warnings;
}

}  // namespace moraine::detail

namespace moraine {

void check(const sampling& given) { detail::sampling_values{}.with(given); }

}  // namespace moraine
