// The blocks that sparse attention selects.
#include <numeric>

#include "ops/pages.hpp"

namespace moraine::test {
namespace {

/// All but `real` use small whole numbers, whose scores are exact in F32: there is then only one right answer.
enum class scores { real, tied, clustered, all_zero };

float index_value(dice& random, scores kind, int i, bool key) {
  switch (kind) {
    case scores::real: return random.normal();
    case scores::tied: return i % 16 == 0 ? random.below(3) - 1 : 0;
    case scores::clustered: return i == 0 ? 256 : random.below(5) - 2;  // The first 10 bits of all scores agree.
    default: return key ? -random.below(3) : random.below(3);
  }
}

/// Empty if `chosen` is a right answer, given that each score is known only within its bound.
std::string selection_fault(const expectation& score, std::span<const std::int32_t> chosen) {
  const int seen = static_cast<int>(score.size()), count = std::min<int>(seen, chosen.size());
  std::vector<bool> taken(seen);
  for (int i = 0; i < std::ssize(chosen); ++i) {
    const bool fits = i < count ? chosen[i] > (i == 0 ? -1 : chosen[i - 1]) && chosen[i] < seen : chosen[i] == -1;
    if (!fits) return message("entry ", i, " is ", chosen[i], " with ", seen, " blocks in sight");
    if (i < count) taken[chosen[i]] = true;
  }
  const auto rank = [&](int b) { return std::pair(score[b].value + (taken[b] ? 1 : -1) * score[b].error, -b); };
  int worst_in = -1, best_out = -1;
  for (int b = 0; b < seen; ++b) {
    if (taken[b] && (worst_in < 0 || rank(b) < rank(worst_in))) worst_in = b;
    if (!taken[b] && (best_out < 0 || rank(b) > rank(best_out))) best_out = b;
  }
  if (best_out < 0 || rank(worst_in) > rank(best_out)) return {};
  return message("took block ", worst_in, " (score ", score[worst_in].value, ") over block ", best_out, " (score ",
                 score[best_out].value, ", bound ", score[best_out].error, ')');
}

void try_select(device& on, dice& random, const batch& rows, int heads, int size, int budget, scores kind) {
  constexpr int shift = 2;
  page_pool keys(random, rows, 1, size, shift, true);
  keys.fill(rows, [&](int i) { return index_value(random, kind, i, true); });
  std::vector<std::uint16_t> queries(at(rows.rows, heads * size));
  for (std::size_t i = 0; i < queries.size(); ++i) queries[i] = to_f16(index_value(random, kind, i % size, false));

  constexpr std::array names{" real", " tied", " clustered", " all zero"};
  trial test(on, message("select_blocks ", heads, 'x', size, " budget ", budget, names[static_cast<int>(kind)], rows));
  op::select_blocks select{rows.on(test),
                           test.put(queries),
                           heads,
                           keys.on(test),
                           budget,
                           nullptr,
                           test.poisoned<std::int32_t>(at(rows.rows, budget))};
  select.scores = test.poisoned<float>(at(rows.rows, select.score_stride()));
  test.run(select);
  const auto got = test.get(select.blocks);

  std::string first_fault;
  int faults = 0;
  for (int row = 0; row < rows.rows; ++row) {
    expectation score((rows.info[row].position + 1) >> shift);
    for (int b = 0; b < std::ssize(score); ++b) {
      const auto key = keys.read(on, keys.index(rows.info[row].sequence, 0, b << shift));
      sum total;
      for (int h = 0; h < heads; ++h) {
        const approx product = dot(on, &queries[at(row * heads + h, size)], key);
        total += approx(std::max(product.value, 0.0), product.error);
      }
      score[b] = kind == scores::real ? total.total() : total.total().value;
    }
    const auto fault = selection_fault(score, std::span(got).subspan(at(row, budget), budget));
    if (!fault.empty() && faults++ == 0) first_fault = message("row ", row, ' ', fault);
  }
  test.require(faults == 0, message(faults, " rows are wrong; ", first_fault));
}

}  // namespace

MORAINE_OP_TEST(select_blocks) {
  dice random;
  for (const scores kind : {scores::real, scores::tied, scores::clustered, scores::all_zero}) {
    for (const batch& rows : assorted_batches()) try_select(on, random, rows, 4, 128, 8, kind);
    try_select(on, random, {{1, 0, 150}}, 3, 96, 5, kind);
    try_select(on, random, {{0, 2040, 30}}, 4, 128, 512, kind);  // Position 2,051 is the first to lose a block.
    try_select(on, random, {{4, 9001, 3}, {2, 1, 1}, {0, 2050, 2}}, 4, 128, 512, kind);
    try_select(on, random, {{3, 20'000, 11}}, 4, 32, 512, kind);
  }
  try_select(on, random, {{2, 262'143, 1}}, 4, 128, 512, scores::clustered);
}

}  // namespace moraine::test
