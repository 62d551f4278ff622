// Attention over paged KV.
#include <numeric>

#include "ops/pages.hpp"

namespace moraine::test {
namespace {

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

/// Where the KV may be larger than the L2 cache, a batch takes several launches.
MORAINE_GPU_OP_TEST(attend_in_rounds) {
  dice random;
  for (const attention_case c : {attention_case{4, 2, 256, 8, true}, {2, 1, 512, 3, false}}) {
    batch rows{{1, 100, 2301}};
    attention_problem problem(on, random, c, rows);
    rows.position_limit = 1 << 22;
    problem.check(std::span(output_forms).first(1));
  }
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
