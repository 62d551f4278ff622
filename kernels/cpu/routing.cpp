// Choosing experts, and summing their results.
#include <limits>
#include <span>

#include "moraine/cpu/pieces.hpp"

namespace moraine::detail::cpu {
namespace {

void route_row(const op::route& op, std::int64_t row) {
  const float* logits = op.logits + row * op.experts;
  std::int32_t* chosen = op.chosen + row * op.used;
  float best[op::max_experts_used] = {};
  for (int expert = 0; expert < op.experts; ++expert) {
    const float logit = std::isnan(logits[expert]) ? -std::numeric_limits<float>::infinity() : logits[expert];
    if (expert >= op.used && logit <= best[op.used - 1]) continue;
    int place = std::min(expert, op.used - 1);
    for (; place > 0 && best[place - 1] < logit; --place) {
      best[place] = best[place - 1];
      chosen[place] = chosen[place - 1];
    }
    best[place] = logit;
    chosen[place] = expert;
  }
  float* weights = op.weights + row * op.used;
  float total = 0;
  for (int i = 0; i < op.used; ++i) total += weights[i] = std::exp(best[i] - best[0]);
  for (int i = 0; i < op.used; ++i) weights[i] /= total;
}

}  // namespace

void backend::run(const op::route& op) {
  for_each_item(pool_, op.rows, at(op.experts, 8), [&](std::int64_t row) { route_row(op, row); });
  for (int pair = 0; pair < op.rows * op.used; ++pair) {
    if (op.counts) op.places[pair] = op.counts[op.chosen[pair]]++;
    if (op.addresses) {
      op.tiles[pair] = {op.addresses[op.chosen[pair]], pair, 1};
      op.row_of[pair] = pair / op.used;
    }
  }
}

void backend::run(const op::sort_pairs& op) {
  for (int pair = 0; pair < op.pairs; ++pair) {
    op.places[pair] += op.starts[op.chosen[pair]];
    op.row_of[op.places[pair]] = pair / op.used;
  }
}

void backend::run(const op::combine& op) {
  for_each_strip(pool_, op.rows, op.width, ceil_div(op.used, 2), [&](int row, int column, int count) {
    std::pair<int, float> terms[op::max_experts_used];  // Place and weight.
    int found = 0;
    for (int pair = row * op.used; pair < (row + 1) * op.used; ++pair) {
      const int place = op.places ? op.places[pair] : pair;
      if (place >= op.first && place < op.last) terms[found++] = {place, op.weights[pair]};
    }
    std::ranges::sort(terms, terms + found, {}, &std::pair<int, float>::first);

    float* out = op.out + at(row, op.width) + column;
    if (op.start == op::combine::from::zero) std::fill_n(out, count, 0.F);
    if (op.start == op::combine::from::gated_out) {
      const float gate = sigmoid(op.gate[row]);
      for (int i = 0; i < count; ++i) out[i] *= gate;
    }
    for (const auto& [place, weight] : std::span(terms, found)) {
      const float* result = op.results + at(place - op.first, op.width) + column;
      for (int i = 0; i < count; ++i) out[i] += weight * result[i];
    }
  });
}

}  // namespace moraine::detail::cpu
