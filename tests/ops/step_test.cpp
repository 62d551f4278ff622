// Fused operations, and the runs of a step that may be taken back.
#include "ops/twelve_bits.hpp"

namespace moraine::test {
namespace {

/// BF16 weights.
struct plain_matrix {
  int rows, columns;
  std::vector<std::uint16_t> bits;

  plain_matrix(dice& random, int row_count, int width) : rows(row_count), columns(width) {
    for (const float each : random.normal(at(rows, columns), 2 / std::sqrt(columns))) bits.push_back(to_bf16(each));
  }

  matrix_view on(trial& test, layout_id layout = layout_id::rows) const {
    if (layout == layout_id::twelve_bits) return in_twelve_bits(test, bits, columns);
    return {reinterpret_cast<const std::byte*>(test.put(bits)), format_id::bf16, layout_id::rows, rows, columns};
  }

  /// Worst cases would add up to no bound at all, so the inputs' errors and their roundings to BF16 count as
  /// independent. A rounding is within three deviations, and the sum then within six.
  expectation times(const expectation& x) const {
    expectation y;
    for (int row = 0; row < rows; ++row) {
      double value = 0, squares = 0;
      for (int i = 0; i < columns; ++i) {
        const double weight = from_bf16(bits[at(row, columns) + i]);
        value += weight * x[i].value;
        squares += std::pow(weight * x[i].error, 2) + std::pow(weight * x[i].value * 2 * bf16_rounding, 2);
      }
      y.emplace_back(value, std::sqrt(squares));
    }
    return y;
  }
};

enum class pending { injected, embedding, nothing };

void try_read_streams(device& on, dice& random, int rows, int width, int rank, pending kind, forms wanted,
                      layout_id layout = layout_id::rows) {
  constexpr int streams = op::read_streams::streams;
  const int all = streams * width;
  const plain_matrix down(random, rank, all), up(random, all, rank);
  const plain_matrix inject(random, kind == pending::nothing ? 0 : streams, all);
  const bool packs = rows > max_step_rows;
  auto before = random.spiky(rows * streams, width);
  const auto gain = random.gains(all);
  for (int i = 0; i < width; ++i) before[i] *= 1e8F;  // Far beyond F16.
  for (std::size_t i = 0; packs && i < before.size(); i += 4) {
    auto& four = reinterpret_cast<float (&)[4]>(before[i]);
    packed_quad::of(four).unpack(four);
  }
  const auto delta = random.spiky(kind == pending::nothing ? 0 : rows, width),
             old_gates = random.normal(rows * streams, 6);
  const bool replace = kind == pending::embedding;
  const float scale = replace ? 12 : 1;

  expectation residual, gates, out;
  for (int row = 0; row < rows; ++row) {
    expectation normed;
    for (int v = row * streams; v < (row + 1) * streams; ++v) {
      expectation x = replace ? expectation(width) : exactly(&before[at(v, width)], width);
      const approx w = replace ? 1 : sigmoid(reciprocal(streams) * old_gates[v]) * 2;
      for (int i = 0; i < width && !delta.empty(); ++i) x[i] = x[i] + w * scale * delta[at(row, width) + i];
      for (int i = 0; packs && i < width; ++i) {
        const auto four = std::span(x).subspan(i / 4 * 4, 4);
        x[i].error +=
            0x1.01p-13 * std::abs(std::ranges::max(four, {}, [](approx each) { return std::abs(each.value); }).value);
      }
      std::ranges::copy(x, std::back_inserter(residual));
      std::ranges::copy(normalized(x, &gain[at(v % streams, width)], norm_epsilon), std::back_inserter(normed));
    }
    std::ranges::copy(inject.times(normed), std::back_inserter(gates));
    expectation narrow = down.times(normed);
    for (approx& each : narrow) each = silu(each * reciprocal(streams));
    const expectation mix = up.times(narrow);
    for (int i = 0; i < width; ++i) {
      sum total;
      for (int index = i; index < all; index += width) total += sigmoid(mix[index]) * normed[index];
      out.push_back(total.total() * reciprocal(streams));
    }
  }

  trial test(on, message("read_streams ", rows, 'x', width, " rank ", rank, " pending ", static_cast<int>(kind),
                         " layout ", static_cast<int>(layout), wanted));
  float* own_gates = test.put(old_gates);
  const op::read_streams read{
      {replace ? test.poisoned<float>(before.size()) : test.put(before), rows, streams, width, test.put(delta),
       replace ? nullptr : own_gates, scale, replace, test.put(gain), norm_epsilon},
      down.on(test, layout),
      inject.on(test),
      up.on(test, layout),
      own_gates,
      test.output(rows, width, wanted),
      test.poisoned<packed_quad>(packs ? before.size() / 4 : 0)};
  if (!read.suits(on.processor())) return test.require(on.processor().architecture < 80, "was turned down");
  if (packs && !replace) test.run(op::repack{read.norm.residual, read.packed, rows, all, true});
  test.run(read);
  if (packs) test.run(op::repack{read.norm.residual, read.packed, rows, all, false});
  test.expect("residual", read.norm.residual, residual, width);
  test.expect("gates", own_gates, gates.empty() ? exactly(old_gates.data(), old_gates.size()) : gates, streams);
  test.expect(read.out, out);
}

/// A DeltaNet layer's operands, and its results by the plain operations, which layers_test.cpp checks.
class delta_problem {
 public:
  struct results {
    std::vector<float> out, state, history;
  };

  delta_problem(device& on, dice& random, op::delta_shape shape, int rows)
      : on_(on),
        shape_(shape),
        raw_(random.normal(at(rows, shape.channels()))),
        conv_(random.normal(at(shape.channels(), taps), 0.5F)),
        alpha_(random.normal(rows * shape.value_heads, 2)),
        beta_(random.normal(rows * shape.value_heads, 2)),
        rate_(random.normal(shape.value_heads, 0.1F, -0.3F)),
        gate_(random.normal(at(rows, shape.value_heads * shape.size))),
        gain_(random.gains(shape.size)),
        before{{},
               random.normal(at(batch::sequences * shape.value_heads, shape.size * shape.size), 0.1F),
               random.normal(at(batch::sequences * (taps - 1), shape.channels()))} {}

  results run(const batch& rows, bool fused, bool outputs = true) const {
    trial test(on_, message("delta", fused ? "_step" : "", rows));
    const int heads = shape_.value_heads, channels = shape_.channels();
    const state_view history{test.put(before.history), at(taps - 1, channels)};
    const state_view state{test.put(before.state), at(heads, shape_.size * shape_.size)};
    const op::delta_prepare prepare{rows.on(test),
                                    shape_,
                                    test.put(raw_),
                                    history,
                                    test.put(conv_),
                                    taps,
                                    test.put(alpha_),
                                    test.put(beta_),
                                    test.put(rate_),
                                    test.put(rate_),
                                    norm_epsilon,
                                    test.poisoned<float>(raw_.size()),
                                    test.poisoned<op::delta_gate>(alpha_.size())};
    auto* mixed = test.poisoned<float>(gate_.size());
    const op::gated_norm norm{mixed,
                              outputs ? test.put(gate_) : nullptr,
                              test.put(gain_),
                              shape_.size,
                              heads % 4 == 0,
                              norm_epsilon,
                              test.output(rows.rows, heads * shape_.size, {.values = true})};
    if (fused) {
      test.run(op::delta_step{prepare, state, norm});
    } else {
      test.run(prepare);
      test.run(op::delta_scan{prepare.batch, shape_, prepare.out, prepare.gates, state, mixed});
      if (outputs) test.run(norm);
    }
    test.run(op::keep_history{prepare.batch, prepare.in, history, channels, taps - 1});
    return {test.get(norm.out.values), test.get(state.data), test.get(history.data)};
  }

  /// Each of 8 steps may add up 128 terms of about 1 in another order, and the norm magnifies that by about 10.
  void expect_near(const char* name, const std::vector<float>& got, const std::vector<float>& expected) const {
    expectation bounds;
    for (const float each : expected)
      bounds.emplace_back(each, 10 * max_step_rows * summing(128) * (1 + std::abs(each)));
    trial(on_, "delta").compare(name, got, bounds, shape_.size);
  }

 private:
  static constexpr int taps = 4;
  device& on_;
  op::delta_shape shape_;
  std::vector<float> raw_, conv_, alpha_, beta_, rate_, gate_, gain_;

 public:
  const results before;
};

}  // namespace

MORAINE_GPU_OP_TEST(read_streams) {
  dice random;
  for (const int rows : {1, 3, 5, 8}) {
    for (const auto kind : {pending::injected, pending::embedding, pending::nothing}) {
      for (const auto layout : {layout_id::rows, layout_id::twelve_bits}) {
        try_read_streams(on, random, rows, 2560, 320, kind, output_forms[0], layout);
        try_read_streams(on, random, rows, 256, rows < 4 ? 32 : 224, kind, output_forms[rows % 4], layout);
      }
    }
  }
  for (const auto kind : {pending::injected, pending::embedding, pending::nothing}) {
    for (const int rows : {9, 70}) try_read_streams(on, random, rows, 2560, 320, kind, output_forms[0]);
    for (const int rows : {16, 63, 65, 130, 2100, 3300})
      try_read_streams(on, random, rows, 256, 32, kind, output_forms[rows % 4]);
  }
}

MORAINE_GPU_OP_TEST(delta_step_equals_its_parts) {
  dice random;
  for (const batch& rows : assorted_batches()) {
    for (const op::delta_shape shape : {op::delta_shape{2, 6, 128}, {16, 48, 128}, {16, 32, 128, true}}) {
      if (rows.rows > max_step_rows) continue;
      const delta_problem problem(on, random, shape, rows.rows);
      const auto parts = problem.run(rows, false), fused = problem.run(rows, true);
      problem.expect_near("out", fused.out, parts.out);
      problem.expect_near("state", fused.state, parts.state);
    }
  }
}

MORAINE_OP_TEST(a_tentative_run_changes_no_state_until_its_first_rows_are_replayed) {
  dice random;
  const batch whole{{1, 30, 8}};
  const delta_problem problem(on, random, {2, 6, 128}, whole.rows);
  for (const bool fused : {false, true}) {
    if (fused && !on.gpu()) continue;
    batch rows = whole;
    for (row_info& each : rows.info) each.tentative = true;
    const auto tried = problem.run(rows, fused);
    BOOST_TEST((tried.out == problem.run(whole, fused).out));
    BOOST_TEST((tried.state == problem.before.state && tried.history == problem.before.history));
    for (const int kept : {0, 1, 2, 5, 8}) {
      rows = whole;
      for (row_info& each : rows.info) each.length = kept;
      const auto replayed = problem.run(rows, fused, false);
      const auto expected = kept == 0 ? problem.before : problem.run({{1, 30, kept}}, fused, false);
      BOOST_TEST((replayed.state == expected.state && replayed.history == expected.history), "keeping " << kept);
    }
  }
}

}  // namespace moraine::test
