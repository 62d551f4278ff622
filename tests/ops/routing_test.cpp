// Choosing experts, sorting their pairs, and the weighted sum of their results.
#include <numeric>

#include "ops/operands.hpp"

namespace moraine::test {
namespace {

/// A row's experts, best first.
std::vector<std::int32_t> best_experts(const float* logits, int experts, int used) {
  std::vector<std::int32_t> order(experts);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return logits[a] > logits[b]; });
  order.resize(used);
  return order;
}

/// Rows take turns: plain, full of ties (with zeros of both signs), all equal, with outliers, and best at the end.
std::vector<float> router_logits(dice& random, int rows, int experts) {
  auto logits = random.normal(at(rows, experts), 2);
  for (int row = 0; row < rows; ++row) {
    const auto own = std::span(logits).subspan(at(row, experts), experts);
    for (float& logit : own) {
      if (row % 5 == 1) logit = std::min(std::nearbyint(logit), row % 2 == 0 ? 0.0F : 3.0F);
      if (row % 5 == 2) logit = -7;
      if (row % 5 == 3 && random.below(experts) < 3) logit = std::copysign(outlier, logit) + logit;
    }
    if (row % 5 == 4) own.back() = 7;
  }
  return logits;
}

void try_route(device& on, dice& random, int rows, int experts, int used) {
  const auto logits = router_logits(random, rows, experts);
  const int pairs = rows * used;
  std::vector<std::int32_t> chosen, rows_of_pairs;
  expectation weights;
  for (int row = 0; row < rows; ++row) {
    const float* own = &logits[at(row, experts)];
    const auto best = best_experts(own, experts, used);
    sum total;
    for (const int e : best) total += exponential(approx(own[e]) - own[best[0]]);
    for (const int e : best) weights.push_back(exponential(approx(own[e]) - own[best[0]]) * reciprocal(total.total()));
    chosen.insert(chosen.end(), best.begin(), best.end());
    rows_of_pairs.insert(rows_of_pairs.end(), used, row);
  }

  for (const std::string_view extra : {"", " counts", " addresses"}) {
    trial test(on, message("route rows ", rows, " experts ", experts, " used ", used, extra));
    op::route route{test.put(logits),           rows, experts, used, test.poisoned<std::int32_t>(pairs),
                    test.poisoned<float>(pairs)};
    std::vector<std::int32_t> counts = random.distinct(experts, experts);  // As earlier batches left them.
    std::vector<const std::byte*> addresses(experts);
    if (extra == " counts") {
      route.counts = test.put(counts);
      route.places = test.poisoned<std::int32_t>(pairs);
    } else if (extra == " addresses") {
      const auto* memory = test.poisoned<std::byte>(experts);
      for (int e = 0; e < experts; ++e) addresses[e] = e % 3 == 0 ? nullptr : memory + e;
      route.addresses = test.put(addresses);
      route.tiles = test.poisoned<op::expert_tile>(pairs);
      route.row_of = test.poisoned<std::int32_t>(pairs);
    }
    test.run(route);
    test.expect("chosen", route.chosen, chosen, used);
    test.expect("weights", route.weights, weights, used);
    if (route.counts) {
      const auto places = test.get(route.places);
      std::vector<std::pair<int, int>> got, expected;
      for (int p = 0; p < pairs; ++p) {
        got.emplace_back(chosen[p], places[p]);
        expected.emplace_back(chosen[p], counts[chosen[p]]++);
      }
      std::ranges::sort(got), std::ranges::sort(expected);
      test.require(got == expected, "an expert's places do not count on from its earlier count");
      test.expect("counts", route.counts, counts, experts);
    }
    if (route.tiles) {
      int wrong = 0, p = 0;
      for (const auto& tile : test.get(route.tiles)) {
        wrong += tile.expert != addresses[chosen[p]] || tile.first != p || tile.count != 1;
        ++p;
      }
      test.require(wrong == 0, message(wrong, " tiles are not {address, pair, 1}"));
      test.expect("row_of", route.row_of, rows_of_pairs, used);
    }
  }
}

void try_combine(device& on, dice& random, int rows, int width, int used, op::combine::from start, bool sorted) {
  using enum op::combine::from;
  const int pairs = rows * used;
  const auto places = random.distinct(sorted ? pairs : 0, pairs);
  const auto before = random.spiky(rows, width), gate = random.normal(start == gated_out ? rows : 0, 3);
  // Weights that are powers of two make each product exact, fused or not. Only the order of the sum can then differ.
  const bool exact = sorted && start != gated_out;
  auto weights = random.normal(pairs, 0.03F, 0.1F);
  if (exact) std::ranges::generate(weights, [&] { return std::ldexp(1.0F, -random.below(4)); });

  for (const auto& [first, last] : {std::pair{0, pairs}, {pairs / 3, pairs - pairs / 4}}) {
    auto results = random.spiky(last - first, width);
    std::vector<std::uint16_t> in_bf16;
    if (on.gpu() && sorted && first > 0) {
      for (float& each : results) each = from_bf16(in_bf16.emplace_back(to_bf16(each)));
    }
    std::vector<int> pair_at(pairs);
    for (int p = 0; p < pairs; ++p) pair_at[sorted ? places[p] : p] = p;
    expectation expected(before.size());
    for (int i = 0; start != zero && i < rows * width; ++i) {
      expected[i] = start == out ? before[i] : sigmoid(gate[i / width]) * before[i];
    }
    for (int place = first; place < last; ++place) {
      const int p = pair_at[place];
      for (int i = 0; i < width; ++i) {
        approx& total = expected[at(p / used, width) + i];
        const float result = results[at(place - first, width) + i];
        total = exact ? static_cast<float>(total.value) + weights[p] * result : total + approx(weights[p]) * result;
      }
    }
    trial test(on, message("combine rows ", rows, " width ", width, " used ", used, " start ", static_cast<int>(start),
                           sorted ? " places " : " pairs ", first, " to ", last));
    float* got = start == zero ? test.poisoned<float>(before.size()) : test.put(before);
    test.run(op::combine{got, rows, width, used, start, test.put(gate), in_bf16.empty() ? test.put(results) : nullptr,
                         test.put(weights), test.put(places), first, last, test.put(in_bf16)});
    test.expect("out", got, expected, width);
  }
}

}  // namespace

MORAINE_OP_TEST(route) {
  dice random;
  for (const auto& [experts, used] :
       {std::pair{12, 3}, {8, 8}, {32, 8}, {257, 1}, {512, 10}, {op::max_experts, op::max_experts_used}}) {
    for (const int rows : {1, 8, 301}) try_route(on, random, rows, experts, used);
  }
}

MORAINE_OP_TEST(route_chooses_distinct_experts_whatever_the_logits) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN(), infinity = std::numeric_limits<float>::infinity();
  constexpr std::array hazards{nan, -nan, infinity, -infinity};
  dice random;
  for (const auto& [experts, used] : {std::pair{12, 3}, {8, 8}, {512, 10}}) {
    constexpr int rows = 12;  // Each hazard in all, a third and a ninth of a row.
    auto logits = random.normal(rows * experts);
    for (int i = 0; i < rows * experts; ++i) {
      const int row = i / experts;
      if (random.below(row / 4 * (row / 4) * 2 + 1) == 0) logits[i] = hazards[row % 4];
    }
    trial test(on, message("route experts ", experts, " used ", used));
    auto* chosen = test.poisoned<std::int32_t>(rows * used);
    test.run(op::route{test.put(logits), rows, experts, used, chosen, test.poisoned<float>(rows * used)});
    auto got = test.get(chosen);
    for (int row = 0; row < rows; ++row) {
      const auto own = std::span(got).subspan(row * used, used);
      std::ranges::sort(own);
      test.require(own.front() >= 0 && own.back() < experts && std::ranges::adjacent_find(own) == own.end(),
                   message("row ", row, " with ", hazards[row % 4], " repeats an expert or names none"));
    }
  }
}

MORAINE_OP_TEST(sort_pairs) {
  dice random;
  constexpr int experts = 512, used = 10;
  for (const int rows : {1, 9, 4099}) {
    const int pairs = rows * used;
    std::vector<std::int32_t> chosen(pairs), places(pairs), counts(experts), starts(experts), row_of(pairs);
    for (auto& expert : chosen) expert = random.below(experts);
    for (const int p : random.distinct(pairs, pairs)) places[p] = counts[chosen[p]]++;
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    trial test(on, message("sort_pairs rows ", rows));
    const op::sort_pairs sort{
        test.put(chosen), test.put(starts), pairs, used, test.put(places), test.poisoned<std::int32_t>(pairs)};
    test.run(sort);
    for (int p = 0; p < pairs; ++p) row_of[places[p] += starts[chosen[p]]] = p / used;
    test.expect("places", sort.places, places, used);
    test.expect("row_of", sort.row_of, row_of, pairs);
  }
}

MORAINE_OP_TEST(combine) {
  using enum op::combine::from;
  dice random;
  for (const auto start : {zero, out, gated_out}) {
    for (const bool sorted : {false, true}) {
      try_combine(on, random, 1, 2560, 10, start, sorted);
      try_combine(on, random, 13, 2560, 10, start, sorted);
      try_combine(on, random, 301, 96, 3, start, sorted);
      try_combine(on, random, 5, 576, op::max_experts_used, start, sorted);
    }
  }
}

}  // namespace moraine::test
