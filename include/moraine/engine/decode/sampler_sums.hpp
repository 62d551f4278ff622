// Sums over a whole row of logits. They are free of branches and calls, so that they compile to SIMD.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

#include "moraine/engine/decode/sampler_penalties.hpp"

namespace moraine::detail {

/// The sum of `term(logit)`. Floats add up only a few terms each before a double takes over.
template <class Term>
double sum_over(std::span<const float> logits, const Term& term) {
  constexpr std::size_t block = 256, lanes = 16;
  double total = 0;
  for (; logits.size() >= block; logits = logits.subspan(block)) {
    std::array<float, block> terms;
    for (std::size_t i = 0; i < block; ++i) terms[i] = term(logits[i]);
    for (std::size_t first = lanes; first < block; first += lanes) {
      for (std::size_t i = 0; i < lanes; ++i) terms[i] += terms[first + i];
    }
    for (std::size_t i = 0; i < lanes; ++i) total += terms[i];
  }
  for (const float logit : logits) total += term(logit);
  return total;
}

/// e to a power of at most 0, within 3 parts in 10^7. Powers below -80 count as that.
inline float exp_of_negative(float power) {
  // Among negative floats, the lower has the higher bits. A comparison of floats here would be a branch.
  power = std::bit_cast<float>(std::min(std::bit_cast<std::uint32_t>(power), std::bit_cast<std::uint32_t>(-80.F)));
  constexpr float rounder = 0x1.8p23F;  // A sum with it has the nearest integer in its low bits.
  const float shifted = power * 1.44269504F + rounder, twos = shifted - rounder;
  const float rest = power - twos * 0.693359375F + twos * 2.12194440e-4F;  // The logarithm of 2, in two parts.
  float series = 1.F / 720;
  for (const float factor : {1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F}) series = series * rest + factor;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(series) + (std::bit_cast<std::uint32_t>(shifted) << 23));
}

/// Of all weights, where `peak`, the highest logit, has 1.
inline double total_weight(std::span<const float> logits, float peak, float temperature) {
  return sum_over(logits, [=](float logit) { return exp_of_negative((logit - peak) / temperature); });
}

/// The standard deviation of the logits of tokens that are neither banned nor masked.
inline double deviation_of(std::span<const float> logits, float peak) {
  const auto if_allowed = [](float logit, float value) {
    return std::bit_cast<float>(std::bit_cast<std::int32_t>(value) & -static_cast<std::int32_t>(logit >= ban / 2));
  };
  const double count = sum_over(logits, [&](float logit) { return if_allowed(logit, 1); });
  if (count == 0) return 0;
  const auto mean =
      static_cast<float>(peak + sum_over(logits, [&](float logit) { return if_allowed(logit, logit - peak); }) / count);
  return std::sqrt(sum_over(logits, [&](float logit) { return if_allowed(logit, (logit - mean) * (logit - mean)); }) /
                   count);
}

}  // namespace moraine::detail
