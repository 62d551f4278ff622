// What each sampler costs for a token, on a small and a large vocabulary and after a short and a long text.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "moraine/engine/decode/sampler.hpp"

namespace {

using namespace moraine;
using namespace moraine::detail;

/// As a model's: a broad bulk, and a few dozen tokens far above it that have nearly all of the mass.
struct made_up_logits {
  std::vector<float> values, peaks;

  explicit made_up_logits(int vocabulary) : values(vocabulary) {
    std::mt19937 random(1);
    std::normal_distribution<float> bulk(0, 2.5F);
    for (float& each : values) each = bulk(random);
    for (int rank = 0; rank < 40; ++rank) values[random() % vocabulary] = 22 - 0.3F * static_cast<float>(rank);
    for (int first = 0; first < vocabulary; first += logit_view::run) {
      const auto run = std::span(values).subspan(first, std::min(logit_view::run, vocabulary - first));
      peaks.push_back(std::ranges::max(run));
    }
  }

  logit_view view() const { return {values, peaks}; }
};

/// The arguments are the vocabulary and the text's length. The text repeats itself, which is the most work for DRY.
void draw(benchmark::State& state, const sampling& given) {
  const made_up_logits logits(static_cast<int>(state.range(0)));
  std::vector<token> text(state.range(1));
  std::mt19937 random(2);
  for (std::size_t i = 0; i < text.size(); ++i) {
    text[i] = i % 1000 < 500 ? static_cast<token>(i % 1000) : static_cast<token>(random() % logits.values.size());
  }
  sampler drawing(sampling_values{}.with(given), 1, text, [](token) { return "word"; });
  for ([[maybe_unused]] const auto round : state) benchmark::DoNotOptimize(drawing.next(logits.view()));
}

void score(benchmark::State& state) {
  const made_up_logits logits(static_cast<int>(state.range(0)));
  for ([[maybe_unused]] const auto round : state) benchmark::DoNotOptimize(score_tokens(logits.view(), 0, 5));
}

/// The rounds are few, since each makes the text longer.
void at_both_sizes(benchmark::Benchmark* timed) {
  timed->Args({32'000, 256})->Args({248'320, 65'536})->Iterations(200)->Unit(benchmark::kMicrosecond);
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<token_bias> biases(300);
  for (token id = 0; id < std::ssize(biases); ++id) biases[id] = {id * 100, -1};
  const std::vector<std::pair<std::string, sampling>> cases{
      {"default", {}},
      {"greedy", {.temperature = 0}},
      {"logit_bias", {.logit_bias = biases}},
      {"repeat_penalty", {.repetition_penalty = 1.1F, .repetition_window = sampling::usual_window}},
      {"dry", {.dry_multiplier = 0.8F}},
      {"dry/whole_text", {.dry_multiplier = 0.8F, .dry_window = sampling::whole_text}},
      {"xtc", {.xtc_probability = 1}},
      {"typical_p", {.typical_p = 0.9F}},
      {"top_n_sigma", {.top_n_sigma = 1}},
      {"no_top_k/min_p", {.top_k = 0, .top_p = 1}},
      {"no_top_k/top_p", {.top_k = 0, .min_p = 0}},
      {"no_top_k/xtc", {.top_k = 0, .top_p = 1, .min_p = 0.02F, .xtc_probability = 1}},
      {"no_top_k/typical_p", {.top_k = 0, .top_p = 1, .min_p = 0, .typical_p = 0.9F}},
      {"no_top_k/top_n_sigma", {.top_k = 0, .top_p = 1, .min_p = 0, .top_n_sigma = 1}},
      {"no_top_k/no_filter", {.top_k = 0, .top_p = 1, .min_p = 0}}};
  for (const auto& [name, given] : cases) benchmark::RegisterBenchmark(name, draw, given)->Apply(at_both_sizes);
  benchmark::RegisterBenchmark("logprobs", score)->Apply(at_both_sizes);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
