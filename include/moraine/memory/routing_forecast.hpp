// Guesses a layer's picks while the layer before it is still running.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "moraine/memory/margins.hpp"

namespace moraine::detail {

/// Forecasts margins. The *early* logits are those that a router gives for the input of the layer before.
///
/// The forecast is linear in the early logits, their recent mean, and the recent mean of the margins. The two means
/// take out what the early logits keep getting wrong. Each layer fits its own weights by least squares as it runs, so
/// a model whose early logits say little falls back on its history, and nothing is tuned to one model.
class routing_forecast {
 public:
  routing_forecast(int layers, int experts) : experts_(experts), margins_(experts), expected_(experts) {
    layers_.resize(layers);
    for (layer_state& each : layers_) {
      for (auto& term : each.terms) term.resize(experts);
      std::ranges::fill(each.terms[constant], 1);
    }
  }

  /// Returns the expected margins, which last until the next call. `early` is (rows, experts).
  std::span<const float> predict(int layer, int rows, const float* early) {
    layer_state& own = layers_[layer];
    standardize(rows, early, own.terms[early_now], [](int /*row*/, float mean) { return mean; });
    own.predicted = true;
    std::ranges::fill(expected_, 0);
    for (int t = 0; t < term_count; ++t) {
      const auto weight = static_cast<float>(own.weights[t]);
      const float* term = own.terms[t].data();
      for (int e = 0; e < experts_; ++e) expected_[e] += weight * term[e];
    }
    return expected_;
  }

  /// The standard deviation of what the layer's forecasts got wrong. 0 until one has been checked.
  float error(int layer) const { return layers_[layer].error; }

  /// That an expert with this expected margin is picked.
  float chance(int layer, float expected) const { return std::erfc(-expected / (error(layer) * std::sqrt(2.0F))) / 2; }

  /// Takes a step's true logits and its picks, best first. Returns the margins, which last until the next call.
  std::span<const float> learn(int layer, int rows, const float* logits, std::span<const std::int32_t> chosen) {
    layer_state& own = layers_[layer];
    find_margins(rows, logits, chosen, margins_);
    if (!std::exchange(own.predicted, false)) return margins_;
    fit(own);
    const auto follow = [&](std::vector<float>& recent, const std::vector<float>& now) {
      for (int e = 0; e < experts_; ++e) recent[e] += recency * (now[e] - recent[e]);
    };
    follow(own.terms[recent_early], own.terms[early_now]);
    follow(own.terms[recent_margin], margins_);
    return margins_;
  }

 private:
  enum : std::uint8_t { constant, early_now, recent_early, recent_margin, term_count };

  static constexpr float recency = 0.375F;  ///< The newest step's share of a recent mean,
  static constexpr double memory = 0.97;    ///< and what a step leaves of the sums that the weights are fitted to.

  struct layer_state {
    std::array<std::vector<float>, term_count> terms;
    std::array<std::array<double, term_count>, term_count> products{};
    std::array<double, term_count> with_margins{}, weights{};
    double margin_squares = 0;
    float error = 0;
    bool predicted = false;
  };

  float dot(const float* a, const float* b) const {
    return sum_in_lanes(experts_, [&](int e) { return a[e] * b[e]; });
  }

  void fit(layer_state& own) const {
    own.margin_squares = memory * own.margin_squares + dot(margins_.data(), margins_.data());
    for (int i = 0; i < term_count; ++i) {
      own.with_margins[i] = memory * own.with_margins[i] + dot(own.terms[i].data(), margins_.data());
      for (int j = 0; j <= i; ++j) {
        own.products[j][i] = own.products[i][j] =
            memory * own.products[i][j] + dot(own.terms[i].data(), own.terms[j].data());
      }
    }
    const auto explained = [&](int i) {
      return std::inner_product(own.weights.begin(), own.weights.end(), own.products[i].begin(), 0.0);
    };
    // Gauss and Seidel's method, from the last weights. The ridge holds a term that says nothing at 0.
    const double samples = own.products[constant][constant], ridge = samples / 1000;
    for (int turn = 0; turn < 16 * term_count; ++turn) {
      const int i = turn % term_count;
      own.weights[i] += (own.with_margins[i] - explained(i) - ridge * own.weights[i]) / (own.products[i][i] + ridge);
    }
    double left = own.margin_squares;
    for (int i = 0; i < term_count; ++i) left += own.weights[i] * (explained(i) - 2 * own.with_margins[i]);
    own.error = static_cast<float>(std::sqrt(std::max(left / samples, 1e-4)));
  }

  int experts_;
  std::vector<layer_state> layers_;
  std::vector<float> margins_, expected_;
};

/// An expert that a forecast names.
struct likely_expert {
  int expert;  ///< Over all layers.
  float chance;
};

/// Those of the layer's experts for which `wanted` holds and that have some chance, the likeliest first. `wanted` is
/// called once for each that has such a chance.
template <class Wanted>
void list_likely(const routing_forecast& forecast, int layer, std::span<const float> expected, std::size_t most,
                 Wanted wanted, std::vector<likely_expert>& out) {
  constexpr float least_score = -1.75F;  // A chance of 4%.
  const int experts = static_cast<int>(expected.size());
  const float least = least_score * forecast.error(layer);
  out.clear();
  for (int e = 0; e < experts; ++e) {
    if (expected[e] > least && wanted(layer * experts + e)) out.push_back({layer * experts + e, expected[e]});
  }
  const auto end = out.begin() + static_cast<std::ptrdiff_t>(std::min(most, out.size()));
  std::ranges::partial_sort(out, end, std::greater{}, &likely_expert::chance);
  out.erase(end, out.end());
  for (likely_expert& each : out) each.chance = forecast.chance(layer, each.chance);
}

}  // namespace moraine::detail
