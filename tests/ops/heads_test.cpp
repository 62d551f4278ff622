// Norms and rotations of heads, and their way into KV pages.
#include "ops/pages.hpp"

namespace moraine::test {
namespace {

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

}  // namespace moraine::test
