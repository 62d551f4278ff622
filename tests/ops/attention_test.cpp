// Rotary heads, block selection and attention over paged KV.
#include <bit>
#include <numeric>

#include "ops/pages.hpp"

namespace moraine::test {
namespace {

/// H of core/kv_codes.hpp, as a product with its matrix.
expectation hadamard(const expectation& x) {
  expectation y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    sum total;
    for (std::size_t j = 0; j < 64; ++j) {
      const approx term = x[i / 64 * 64 + j];
      total += approx(std::popcount(i & j) % 2 == 0 ? term.value : -term.value, term.error);
    }
    y[i] = total.total() * 0.125;
  }
  return y;
}

approx dot(device& on, const std::uint16_t* query, const std::vector<float>& key) {
  const int size = static_cast<int>(key.size());
  double value = 0, magnitude = 0;
  for (int i = 0; i < size; ++i) {
    const double term = static_cast<double>(from_f16(query[i])) * key[i];
    value += term;
    magnitude += std::abs(term);
  }
  return {value, magnitude * (on.gpu() ? summing_on_tensor_cores(size) : summing(size))};
}

struct head_case {
  const char* name;
  int heads, size, stride;
  bool norm;
  int pairs;
  bool adjacent;
  float magnitude, scale;
  int token_shift;            ///< Of the pages; negative for plain rows.
  kv_format format = kv_f16;  ///< Of the pages, or of the keys that plain rows will meet.
  bool gained = true;         ///< Whether the norm has a gain.
};

expectation rotated(expectation x, const head_case& c, const std::vector<float>& frequencies, int position) {
  for (int i = 0; i < c.pairs; ++i) {
    const double angle = static_cast<float>(position) * frequencies[i];
    const approx cosine = approx(std::cos(angle), 2 * ulp) * c.magnitude;
    const approx sine = approx(std::sin(angle), 2 * ulp) * c.magnitude;
    approx &a = x[c.adjacent ? 2 * i : i], &b = x[c.adjacent ? 2 * i + 1 : i + c.pairs];
    std::tie(a, b) = std::pair(a * cosine - b * sine, a * sine + b * cosine);
  }
  return x;
}

/// Each value is within half a step, and each step is the least in F16 whose codes reach both extremes.
void expect_codes(trial& test, const page_pool& pages, kv_format format, expectation expected, int size) {
  const int zero = format.zero();
  std::vector<float> values, steps;
  expectation true_steps;
  for (std::int64_t first = 0; first < pages.size(); first += format.span) {
    const auto group = std::span(expected).subspan(first, format.span);
    const auto [lowest, highest] = std::ranges::minmax(group, {}, &approx::value);
    const auto [nearer, farther] = std::minmax({-lowest.value, highest.value});
    const double needed = std::min(std::max(farther / zero, nearer / (zero - 1)), format.largest_scale());
    const double doubt = std::ranges::max(group, {}, &approx::error).error / (zero - 1);
    const double rounding = std::max((needed + doubt) * f16_rounding, 0x1p-25);  // Upwards, by up to twice this.
    true_steps.push_back(std::isnan(lowest.value) ? untouched : rounded(needed + rounding, doubt + rounding));
    const float step = steps.emplace_back(std::abs(pages.scale(first)));
    for (int i = 0; i < format.span; ++i) {
      values.push_back(pages.value(first + i));
      group[i].error += step * (0.5 + zero * 2 * ulp);
      if (step == format.largest_scale()) group[i].error += std::max(0.0, std::abs(group[i].value) - step * (zero - 1));
    }
  }
  test.compare("scale * code", values, expected, size);
  test.compare("scales", steps, true_steps, size / format.span);
}

void try_prepare_heads(device& on, dice& random, const head_case& c, const batch& rows) {
  const bool paged = c.token_shift >= 0;
  const int tokens = paged ? 1 << c.token_shift : 1, channels = c.heads * c.stride;
  auto in = random.spiky(rows.rows, channels);
  if (!c.norm) in.back() = -1e5F;  // Beyond F16.
  const auto history = random.spiky(batch::sequences * (tokens - 1), channels),
             gain = c.gained ? random.gains(c.norm * c.size) : std::vector<float>(c.size, 1);
  std::vector<float> frequencies(c.pairs);
  for (int i = 0; i < c.pairs; ++i) frequencies[i] = std::pow(1e7, -1.0 * i / c.pairs);
  page_pool pages(random, rows, c.heads, c.size, std::max(c.token_shift, 0), false, c.format);

  expectation expected(paged ? pages.size() : at(rows.rows, c.heads * c.size), untouched);
  for (int v = 0; v < rows.rows * c.heads; ++v) {
    const int row = v / c.heads, head = v % c.heads, position = rows.info[row].position;
    if ((position + 1) % tokens != 0) continue;
    expectation x(c.size);
    for (int i = 0; i < c.size; ++i) {
      sum total;
      for (int back = 0; back < tokens; ++back) {
        total += rows.earlier(row, back, in, history, tokens - 1, channels)[head * c.stride + i];
      }
      x[i] = total.total() * (1.0 / tokens);
    }
    if (c.norm) x = normalized(x, gain.data(), norm_epsilon);
    const std::int64_t index = paged ? pages.index(rows.info[row].sequence, head, position) : at(v, c.size);
    x = rotated(x, c, frequencies, position + 1 - tokens);
    for (approx& each : x) each = each * c.scale;
    std::ranges::copy(c.format.quantized() ? hadamard(x) : x, expected.begin() + index);
  }

  trial test(on, message("prepare_heads ", c.name, ' ', c.format.name, rows));
  op::prepare_heads prepare{rows.on(test), test.put(in),
                            c.heads,       c.size,
                            c.stride,      c.gained ? test.put(gain) : nullptr,
                            norm_epsilon,  {test.put(frequencies), c.pairs, c.adjacent, c.magnitude},
                            c.scale};
  prepare.always_norms = !c.gained;
  if (paged) {
    prepare.pages = pages.on(test);
    prepare.history = {test.put(history), at(tokens - 1, channels)};
  } else {
    prepare.out = test.poisoned<std::uint16_t>(expected.size());
    prepare.meets = c.format.element;
  }
  test.run(prepare);
  if (paged && c.format.quantized()) {
    pages.fetch(test, prepare.pages);
    expect_codes(test, pages, c.format, expected, c.size);
  } else {
    test.expect_f16("heads", paged ? reinterpret_cast<std::uint16_t*>(prepare.pages.data) : prepare.out, expected,
                    c.size);
  }
}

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

struct attention_case {
  int heads, kv_heads, size;
  int budget;  ///< Blocks of 4 tokens; 0 for dense attention.
  bool gated;
  float magnitude = 1;  ///< Of keys and values.
  int sliding_window = INT_MAX;
  bool sinks = false;
};

class attention_problem {
 public:
  attention_problem(device& on, dice& random, attention_case c, const batch& rows, kv_formats formats = {})
      : on_(on),
        c_(c),
        formats_(formats),
        rows_(rows),
        keys_(random, rows, c.kv_heads, c.size, 0, true, formats.keys),
        values_(keys_, formats.values) {
    const float spike = formats.values.quantized() ? 8 * outlier : outlier;  // What H can make of 64 outliers.
    keys_.fill(rows, [&](int) { return c.magnitude * random.normal(); });
    values_.fill(rows, [&](int) { return random.below(20'000) == 0 ? spike : c.magnitude * random.normal(); });
    for (int v = 0; v < rows.rows * c.heads; ++v) {  // From flat to scores in the hundreds, which overflow a plain exp.
      constexpr std::array deviations{1.0F, 3.0F, 0.1F, 2.0F, 60.0F};
      for (const float q : random.normal(c.size, deviations[v % 5] / std::sqrt(c.size) / c.magnitude))
        queries_.push_back(to_f16(q));
    }
    gate_ = random.spiky(c.gated ? rows.rows * c.heads : 0, 2 * c.size);
    if (c.budget != 0) blocks_ = random_blocks(random, rows, c.budget, shift);
    sinks_ = random.normal(c.sinks ? c.heads : 0, 4);
  }

  void check(std::span<const forms> outputs) {
    const int vectors = rows_.rows * c_.heads;
    const int tokens = c_.budget != 0 ? c_.budget << shift : rows_.runs.back().position + rows_.rows;
    int stride = at(vectors, tokens) * c_.size / (on_.gpu() ? 16'000'000 : 4'000'000) + 1;
    while (std::gcd(stride, 5 * c_.heads) != 1) ++stride;  // Samples reach every head and kind of query.
    expectation expected(at(vectors, c_.size), unchecked);
    for (int v = vectors - 1; v >= 0; v -= stride) std::ranges::copy(head(v), expected.begin() + at(v, c_.size));

    trial owner(on_, "pages");
    const paged_view keys = keys_.on(owner), values = values_.on(owner);
    for (const forms wanted : outputs) {
      trial test(on_, message("attend ", c_.heads, '/', c_.kv_heads, 'x', c_.size, " budget ", c_.budget,
                              c_.gated ? " gated" : "", formats_, rows_, wanted));
      const activations out = test.output(rows_.rows, c_.heads * c_.size, wanted);
      test.run(op::attend{rows_.on(test),
                          test.put(queries_),
                          c_.heads,
                          keys,
                          values,
                          test.put(blocks_),
                          c_.budget,
                          c_.budget != 0 ? shift : 0,
                          c_.gated ? test.put(gate_) + c_.size : nullptr,
                          2 * c_.size,
                          out,
                          nullptr,
                          {},
                          {c_.sliding_window, test.put(sinks_)}});
      test.expect(out, expected);
    }
  }

 private:
  static constexpr int shift = 2;

  std::vector<int> attended(int row) const {
    const int position = rows_.info[row].position;
    std::vector<int> tokens;
    for (const int block : std::span(blocks_).subspan(at(row, c_.budget), c_.budget)) {
      for (int i = 0; block >= 0 && i < 1 << shift; ++i) tokens.push_back((block << shift) + i);
    }
    for (int t = c_.budget != 0 ? (position + 1) >> shift << shift : std::max(position - (c_.sliding_window - 1), 0);
         t <= position; ++t)
      tokens.push_back(t);
    return tokens;
  }

  expectation head(int vector) const {
    const int row = vector / c_.heads, kv_head = vector % c_.heads / (c_.heads / c_.kv_heads);
    std::vector<std::int64_t> starts;
    expectation score;
    for (const int t : attended(row)) {
      starts.push_back(keys_.index(rows_.info[row].sequence, kv_head, t));
      score.push_back(dot(on_, &queries_[at(vector, c_.size)], keys_.read(on_, starts.back())));
    }
    // Any shift gives the same softmax, so the largest score's own error does not count.
    const double top = std::ranges::max(score, {}, &approx::value).value;
    const double count = static_cast<double>(score.size());
    const double loss = on_.gpu() ? summing_on_tensor_cores(count) : summing(count);
    sum total;
    expectation y(c_.size);
    for (std::size_t t = 0; t < score.size(); ++t) {
      approx p = exponential(score[t] - top);
      // On the GPU p is an F16 number, and may be subnormal. A running softmax rescales it a few times more.
      p.error += (on_.gpu() ? f16_rounding * p.value + std::min(p.value, 0x1p-25) : 0) + (loss + 8 * ulp) * p.value;
      total += p;
      const auto values = values_.read(on_, starts[t]);
      for (int i = 0; i < c_.size; ++i) {
        y[i].value += p.value * values[i];
        y[i].error += p.error * std::abs(values[i]);
      }
    }
    if (c_.sinks) total += exponential(approx(sinks_[vector % c_.heads]) - top);
    if (formats_.values.quantized()) y = hadamard(y);
    for (int i = 0; i < c_.size; ++i) {
      y[i] = y[i] * reciprocal(total.total()) * (c_.gated ? sigmoid(gate_[at(2 * vector + 1, c_.size) + i]) : 1);
    }
    return y;
  }

  device& on_;
  attention_case c_;
  kv_formats formats_;
  const batch& rows_;
  page_pool keys_, values_;
  std::vector<std::uint16_t> queries_;
  std::vector<float> gate_, sinks_;
  std::vector<std::int32_t> blocks_;
};

}  // namespace

MORAINE_OP_TEST(prepare_heads) {
  dice random;
  auto batches = assorted_batches();
  batches.insert(batches.end(), {{{0, 0, 70}}, {{1, 262'137, 7}}, {{3, 100'001, 1}, {2, 0, 1}, {5, 3, 1}}});
  for (const batch& rows : batches) {
    for (const head_case& c : {head_case{"gated queries", 24, 256, 512, true, 32, false, 1, 0.0625F, -1},
                               {"keys", 2, 256, 256, true, 32, false, 1, 1, 0},
                               {"values", 2, 256, 256, false, 0, false, 1, 1, 0},
                               {"index queries", 4, 128, 128, true, 32, false, 1.1386F, 1, -1},
                               {"index keys", 1, 128, 128, true, 32, false, 1, 1, 2},
                               {"narrow index keys", 1, 96, 96, true, 16, false, 1, 1, 2},
                               {"wholly rotated keys", 4, 128, 128, true, 64, false, 1, 1, 0},
                               {"adjacent queries", 9, 64, 64, false, 32, true, 1, 0.125F, -1},
                               {"adjacent keys", 3, 64, 64, false, 32, true, 1, 1, 0}}) {
      try_prepare_heads(on, random, c, rows);
    }
  }
}

MORAINE_OP_TEST(prepare_quantized_heads) {
  dice random;
  for (const batch& rows : {batch{{1, 262'137, 1}}, {{3, 15, 1}, {0, 62, 4}, {4, 21, 3}}, {{1, 59, 37}}}) {
    for (const kv_format& format : {kv_int8, kv_q4}) {
      for (const head_case& c : {head_case{"gated queries", 6, 256, 512, true, 32, false, 1, 0.0625F, -1, format},
                                 {"adjacent queries", 3, 64, 64, false, 32, true, 1, 0.125F, -1, format},
                                 {"keys", 2, 256, 256, true, 32, false, 1, 1, 0, format},
                                 {"adjacent keys", 3, 64, 64, false, 32, true, 1, 1, 0, format},
                                 {"values", 1, 128, 128, false, 0, false, 1, 1, 0, format},
                                 {"zeros", 1, 64, 64, false, 0, false, 1, 0, 0, format},
                                 {"values with subnormal scales", 1, 128, 128, false, 0, false, 1, 1e-5F, 0, format},
                                 {"values beyond F16", 1, 64, 64, false, 0, false, 1, 100, 0, format}}) {
        try_prepare_heads(on, random, c, rows);
      }
    }
  }
}

MORAINE_OP_TEST(prepare_heads_of_512) {
  dice random;
  for (const batch& rows : {batch{{1, 100'001, 1}}, {{3, 15, 1}, {0, 62, 4}}, {{1, 59, 11}}}) {
    for (const kv_format& format : {kv_f16, kv_int8, kv_q4}) {
      for (const head_case& c : {head_case{"queries", 3, 512, 512, true, 256, false, 1, 1, -1, format},
                                 {"keys", 2, 512, 512, true, 256, false, 1, 1, 0, format},
                                 {"values without a gain", 2, 512, 512, true, 0, false, 1, 1, 0, format, false},
                                 {"narrower values", 1, 256, 256, true, 0, false, 1, 1, 0, format, false}}) {
        try_prepare_heads(on, random, c, rows);
      }
    }
  }
}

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

MORAINE_OP_TEST(attend) {
  dice random;
  auto batches = assorted_batches();
  batches.insert(batches.end(), {{{0, 0, 1}}, {{3, 0, 131}}, {{2, 0, 3}, {1, 0, 70}}});
  for (const batch& rows : batches) {
    for (const attention_case c : {attention_case{4, 2, 256, 8, true},
                                   {4, 2, 256, 0, true},
                                   {9, 3, 64, 0, false},
                                   {16, 1, 128, 0, false},
                                   {2, 2, 128, 3, false},
                                   {7, 1, 64, 5, true}}) {
      attention_problem(on, random, c, rows)
          .check(std::span(output_forms).first(c.size == 256 && c.budget != 0 ? 4 : 1));
    }
  }
}

MORAINE_OP_TEST(attend_with_a_sliding_window_and_sinks) {
  dice random;
  for (const batch& rows : {batch{{1, 700, 1}}, {{0, 130, 4}, {3, 2, 3}}, {{2, 0, 150}}}) {
    for (const attention_case c : {attention_case{8, 2, 64, 0, false, 1, 128, true},
                                   {2, 2, 256, 0, true, 1, 5, false},
                                   {4, 2, 128, 8, false, 1, INT_MAX, true}}) {
      attention_problem(on, random, c, rows).check(std::span(output_forms).first(1));
    }
  }
}

/// As in Gemma 4, whose other layers slide, and in gpt-oss.
MORAINE_OP_TEST(attend_with_heads_of_512_and_real_windows) {
  dice random;
  const auto all_forms = std::span(output_forms).first(1);
  for (const kv_formats& formats : all_kv_formats) {
    for (const batch& rows : {batch{{0, 0, 1}}, {{3, 15, 1}, {0, 126, 4}}, {{1, 59, on.gpu() ? 600 : 9}}})
      attention_problem(on, random, {8, 1, 512, 0, false}, rows, formats).check(all_forms);
  }
  for (const batch& rows : {batch{{1, 1100, 1}}, {{2, 1015, on.gpu() ? 300 : 11}}}) {
    attention_problem(on, random, {16, 2, 512, 0, false}, rows).check(all_forms);
    attention_problem(on, random, {4, 2, 256, 0, false, 1, 1024}, rows).check(all_forms);
    attention_problem(on, random, {64, 8, 64, 0, false, 1, 128, true}, rows).check(all_forms);
  }
}

MORAINE_OP_TEST(attend_at_real_sizes) {
  dice random;
  const auto all_forms = std::span(output_forms).first(1);
  const int many = on.gpu() ? 300 : 14;
  for (const batch& rows : {batch{{1, 2050, 1}},
                            {{0, 5003, 4}, {3, 2, 1}, {2, 2049, 3}},
                            {{4, 2040, many}},
                            {{5, 100, 9}, {0, 3001, 12}}}) {
    attention_problem(on, random, {24, 2, 256, 512, true}, rows).check(all_forms);
    attention_problem(on, random, {16, 2, 256, 0, true}, rows).check(all_forms);
    attention_problem(on, random, {16, 8, 64, 0, false}, rows).check(all_forms);
  }
  attention_problem(on, random, {8, 1, 128, 0, false}, {{1, 33'000, 2}}).check(all_forms);
}

MORAINE_OP_TEST(attend_to_quantized_pages) {
  dice random;
  const auto all_forms = std::span(output_forms).first(1);
  for (const kv_formats& formats : std::span(all_kv_formats).subspan(1)) {
    for (const batch& rows : {batch{{0, 0, 1}}, {{3, 15, 1}, {0, 126, 4}, {4, 21, 3}}, {{1, 59, 19}}}) {
      for (const attention_case c : {attention_case{4, 2, 256, 8, true},
                                     {3, 1, 256, 0, false, 2 * outlier},
                                     {5, 1, 128, 0, true},
                                     {2, 2, 128, 3, false, 1e-3F},
                                     {9, 3, 64, 0, false},
                                     {7, 1, 64, 5, true}}) {
        attention_problem(on, random, c, rows, formats).check(all_forms);
      }
    }
    attention_problem(on, random, {24, 2, 256, 512, true}, {{3, 2, 1}, {2, 2300, 3}}, formats).check(all_forms);
    if (on.gpu()) attention_problem(on, random, {16, 8, 64, 0, false}, {{4, 2040, 300}}, formats).check(all_forms);
  }
}

/// From 32 rows on, the CPU takes each run's rows together.
static void attend_to_runs(device& on) {
  dice random;
  for (const kv_formats& formats : all_kv_formats) {
    for (const batch& rows : {batch{{1, 59, 33}}, {{3, 300, 1}, {0, 120, 27}, {4, 0, 2}, {2, 63, 10}}}) {
      for (const attention_case c : {attention_case{8, 1, 512, 0, false},
                                     {7, 1, 64, 0, true, 1, 5},
                                     {2, 2, 128, 0, false, 1, 70, true},
                                     {49, 1, 64, 0, false}}) {
        attention_problem(on, random, c, rows, formats).check(std::span(output_forms).first(1));
      }
    }
  }
  for (const attention_case c : {attention_case{8, 2, 24, 0, true}, {4, 2, 24, 0, true}})
    attention_problem(on, random, c, {{1, 59, 33}}).check(output_forms);
}

BOOST_AUTO_TEST_SUITE(cpu)
BOOST_AUTO_TEST_CASE(attend_to_long_runs) { on_each_instruction_set(attend_to_runs); }
BOOST_AUTO_TEST_SUITE_END()

MORAINE_OP_TEST(kv_formats_without_kernels_are_refused) {
  const auto pages = [](int size, kv_element element) { return paged_view{nullptr, nullptr, 0, 1, size, 0, element}; };
  const auto attend = [&](int size, kv_element keys, kv_element values) {
    on.run(op::attend{{}, nullptr, 1, pages(size, keys), pages(size, values), nullptr, 0, 0, nullptr, 0, {}});
  };
  BOOST_CHECK_THROW(attend(64, kv_element::q4, kv_element::int8), unsupported);
  BOOST_CHECK_THROW(attend(96, kv_element::int8, kv_element::int8), unsupported);
  op::prepare_heads prepare{{}, nullptr, 1, 96, 96};
  prepare.pages = pages(96, kv_element::q4);
  BOOST_CHECK_THROW(on.run(prepare), unsupported);
}

}  // namespace moraine::test
