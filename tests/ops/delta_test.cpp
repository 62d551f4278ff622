// Gated DeltaNet.
#include "ops/convolution.hpp"

namespace moraine::test {
namespace {

std::string describe(op::delta_shape shape) { return message(" heads ", shape.key_heads, '/', shape.value_heads); }

/// The operands of `delta_prepare`, and its results.
struct preparation {
  op::delta_shape shape;
  convolution conv;
  std::vector<float> alpha, beta, rate, bias;

  preparation(dice& random, op::delta_shape sizes, const batch& rows)
      : shape(sizes),
        conv(convolution{rows, sizes.channels(), op::delta_span::taps, 1}.filled(random)),
        alpha(random.normal(rows.rows * shape.value_heads, 9)),
        beta(random.normal(rows.rows * shape.value_heads, 3)),
        rate(random.normal(shape.value_heads, 0.3F, -1)),
        bias(random.normal(shape.value_heads)) {
    for (float& weight : std::span(conv.weights).first(shape.size * conv.taps))
      weight *= 1e-4F;  // One head feels epsilon.
    alpha.front() = beta.back() = outlier;
    alpha.back() = beta.front() = -outlier;
  }

  expectation out() const {
    expectation all;
    for (int row = 0, size = shape.size; row < conv.rows.rows; ++row) {
      expectation y = conv.activated(row);
      for (int h = 0; h < 2 * shape.key_heads; ++h) {
        const auto head = std::span(y).subspan(h * size, size);
        const approx factor = inverse_root(sum_of_squares(head) + norm_epsilon);
        for (approx& each : head) each = h < shape.key_heads ? each * factor * inverse_root(size) : each * factor;
      }
      append(all, y);
    }
    return all;
  }

  expectation gates() const {
    expectation all;
    for (std::size_t i = 0; i < alpha.size(); ++i) {
      all.push_back(softplus(approx(alpha[i]) + bias[i % bias.size()]) * rate[i % rate.size()]);
      all.push_back(sigmoid(beta[i]));
    }
    return all;
  }

  op::delta_prepare on(trial& test) const {
    return {conv.rows.on(test),
            shape,
            test.put(conv.in),
            conv.history_on(test),
            test.put(conv.weights),
            conv.taps,
            test.put(alpha),
            test.put(beta),
            test.put(rate),
            test.put(bias),
            norm_epsilon,
            test.poisoned<float>(conv.in.size()),
            test.poisoned<op::delta_gate>(alpha.size())};
  }
};

void try_delta_prepare(device& on, dice& random, op::delta_shape shape, const batch& rows) {
  const preparation problem(random, shape, rows);
  trial test(on, message("delta_prepare", describe(shape), rows));
  const op::delta_prepare prepare = problem.on(test);
  test.run(prepare);
  test.expect("out", prepare.out, problem.out(), shape.channels());
  test.expect("gates", reinterpret_cast<float*>(prepare.gates), problem.gates(), 2 * shape.value_heads);
}

/// One column of one head's state: the recurrence treats each by itself.
///
/// Bounds on single elements would double at every step. But a step multiplies the column's error by
/// decay * (1 - beta k k'), which never lengthens it, so the bound is on that length, with each step's own roundings
/// added as independent errors.
class state_column {
 public:
  /// `loss` is what one product over the key index can lose, as a share of its terms' magnitudes. `least` is what
  /// the rounding of one tiny number loses.
  state_column(const float* first, int size, double loss, double least) : loss_(loss), least_(least), column_(size) {
    for (int i = 0; i < size; ++i) column_[i] = first[i * size];
  }

  approx step(const float* q, const float* k, double v, op::delta_gate gate) {
    approx decay = exponential(gate.log_decay);
    decay.error += std::exp(-50.0);  // The chunked form takes a stronger decay for this one.
    double recalled = 0, reach = 0, length = 0;
    for (std::size_t i = 0; i < column_.size(); ++i) {
      length += column_[i] * column_[i];
      column_[i] *= decay.value;
      recalled += column_[i] * k[i];
      reach += std::abs(column_[i] * k[i]);
    }
    const double d = gate.beta * (v - recalled);
    const double tiny = least_ * std::sqrt(column_.size()) * (1 + std::sqrt(length) + std::abs(d));
    const double own = loss_ * (gate.beta * (reach + std::abs(v)) + std::abs(d)) +
                       (decay.error + ulp * decay.value) * std::sqrt(length) + tiny;
    error_ = std::hypot(decay.value * error_, own);
    double out = 0, out_reach = 0, q_length = 0;
    for (std::size_t i = 0; i < column_.size(); ++i) {
      out_reach += std::abs(column_[i] * q[i]) + std::abs(k[i] * d * q[i]);
      column_[i] += k[i] * d;
      out += column_[i] * q[i];
      q_length += q[i] * q[i];
    }
    return {out, error_ * std::sqrt(q_length) + loss_ * out_reach + tiny};
  }

  approx operator[](int i) const { return rounded(column_[i], error_); }

 private:
  double loss_, least_, error_ = 0;
  std::vector<double> column_;
};

/// Unit keys that lean the same way, as real ones do, and queries of length size^-0.5.
std::vector<float> scan_input(dice& random, op::delta_shape shape, int rows) {
  const int size = shape.size, front = 2 * shape.key_heads * size;
  const auto lean = random.normal(size, 0.7F);
  std::vector<float> in;
  for (int row = 0; row < rows; ++row) {
    for (int h = 0; h < 2 * shape.key_heads; ++h) {
      auto head = random.normal(size);
      double squares = 0;
      for (int i = 0; i < size; ++i) squares += std::pow(head[i] += lean[i], 2);
      for (const float each : head) in.push_back(each / std::sqrt(squares * (h < shape.key_heads ? size : 1)));
    }
    const auto v = random.spiky(1, shape.channels() - front);
    in.insert(in.end(), v.begin(), v.end());
  }
  return in;
}

/// From heads that never forget to ones whose decay underflows.
float decay_rate_of(std::size_t head) { return -std::array{0.0F, 0.02F, 0.5F, 30.0F}[head % 4]; }

/// The results of the recurrence, for a sample of the state's columns.
struct recurrence {
  expectation state, out;

  recurrence(op::delta_shape shape, const batch& rows, const std::vector<float>& in,
             const std::vector<op::delta_gate>& gates, const std::vector<float>& before, double loss, double least = 0)
      : state(before.begin(), before.end()), out(at(rows.rows, shape.value_heads * shape.size), unchecked) {
    const int heads = shape.value_heads, size = shape.size, stride = rows.rows * heads / 400 | 1;
    int first = 0;
    for (const run& each : rows.runs) {
      for (int c = 0; c < heads * size; ++c) {
        const int head = c / size, key_head = shape.grouped ? head * shape.key_heads / heads : head % shape.key_heads;
        const std::int64_t start = at(each.sequence * heads + head, size * size) + c % size;
        const bool sampled = c % stride == 0;
        state_column column(&before[start], size, loss, least);
        for (int row = first; sampled && row < first + each.length; ++row) {
          const float* own = &in[at(row, shape.channels())];
          out[at(row, heads * size) + c] = column.step(own + key_head * size, own + (shape.key_heads + key_head) * size,
                                                       own[2 * shape.key_heads * size + c], gates[row * heads + head]);
        }
        for (int i = 0; i < size; ++i) state[start + i * size] = sampled ? column[i] : unchecked;
      }
      first += each.length;
    }
  }
};

void try_delta_scan(device& on, dice& random, op::delta_shape shape, const batch& rows) {
  const int heads = shape.value_heads, size = shape.size;
  const auto in = scan_input(random, shape, rows.rows);
  const auto before = random.normal(at(batch::sequences * heads, size * size), 0.1F);
  std::vector<op::delta_gate> gates(at(rows.rows, heads));
  for (std::size_t i = 0; i < gates.size(); ++i)
    gates[i] = {decay_rate_of(i % heads) * std::abs(random.normal()), random.below(1001) / 1000.0F};
  const recurrence expected(shape, rows, in, gates, before, summing(size) + 3 * ulp);
  trial test(on, message("delta_scan", describe(shape), rows));
  const op::delta_scan scan{rows.on(test),
                            shape,
                            test.put(in),
                            test.put(gates),
                            {test.put(before), at(heads, size * size)},
                            test.poisoned<float>(expected.out.size())};
  test.run(scan);
  test.expect("out", scan.out, expected.out, heads * size);
  test.expect("state (sequence and head, element)", scan.state.data, expected.state, size * size);
}

void try_delta_span(device& on, dice& random, op::delta_shape shape, const batch& rows, bool from_bf16_input) {
  const int heads = shape.value_heads, size = shape.size;
  preparation problem(random, shape, rows);
  for (int h = 0; h < heads; ++h) problem.rate[h] = decay_rate_of(h) / 4;
  std::vector<std::uint16_t> halves;
  for (float& each : problem.conv.in) {
    if (from_bf16_input) each = from_bf16(halves.emplace_back(to_bf16(each)));
  }
  const expectation prepared = problem.out(), both = problem.gates();
  std::vector<float> in(prepared.size());
  std::ranges::transform(prepared, in.begin(), [](approx each) { return static_cast<float>(each.value); });
  std::vector<op::delta_gate> gates;
  for (std::size_t i = 0; i < both.size(); i += 2)
    gates.push_back({static_cast<float>(both[i].value), static_cast<float>(both[i + 1].value)});
  const auto before = random.normal(at(batch::sequences * heads, size * size), 0.1F);
  // It chains two products, and rounds both operands of each.
  const recurrence expected(shape, rows, in, gates, before, summing_on_tensor_cores(size) + 4 * f16_rounding, 0x1p-25);

  trial test(on, message("delta_span", describe(shape), rows, from_bf16_input ? " from BF16" : ""));
  op::delta_span span{problem.on(test),
                      test.put(halves),
                      {test.put(before), at(heads, size * size)},
                      test.poisoned<std::uint16_t>(expected.out.size())};
  if (from_bf16_input) span.prepare.in = nullptr;
  test.run(span);
  test.expect_f16("out", span.out, expected.out, heads * size);
  test.expect("state (sequence and head, element)", span.state.data, expected.state, size * size);
}

constexpr op::delta_shape small_delta{2, 6, 128}, real_delta{16, 48, 128};

}  // namespace

MORAINE_OP_TEST(delta_prepare) {
  dice random;
  for (const batch& rows : assorted_batches()) {
    for (const auto shape : {small_delta, real_delta}) try_delta_prepare(on, random, shape, rows);
  }
}

MORAINE_OP_TEST(delta_scan) {
  dice random;
  for (const batch& rows : assorted_batches()) try_delta_scan(on, random, small_delta, rows);
  try_delta_scan(on, random, {2, 4, 128}, {{3, 0, 301}});
  for (const batch& rows : {batch{{0, 5, 3}, {4, 9, 4}}, {{3, 0, 40}}})
    try_delta_scan(on, random, {2, 6, 128, true}, rows);
  for (const batch& rows : {batch{{1, 7, 1}}, {{0, 5, 3}, {4, 9, 4}}, {{2, 0, 131}}}) {
    try_delta_scan(on, random, real_delta, rows);
  }
}

MORAINE_GPU_OP_TEST(delta_span) {
  dice random;
  for (const bool bf16 : {false, true}) {
    for (const int length : {1, 2, 9, 31, 32, 33, 64, 301})
      try_delta_span(on, random, {2, 4, 128}, {{3, 7, length}}, bf16);
    for (const op::delta_shape shape :
         {small_delta, {2, 6, 128, true}, {1, 6, 128}, {2, 2, 128}, {2, 5, 128}, real_delta})
      try_delta_span(on, random, shape, {{2, 0, 131}}, bf16);
  }
}

MORAINE_OP_TEST(gated_norm) {
  dice random;
  constexpr int size = 128;
  for (const auto& [rows, heads] : {std::pair{1, 48}, {13, 48}, {7, 1}, {70, 6}}) {
    for (const bool silu_gate : {false, true}) {
      auto in = random.spiky(rows * heads, size);
      std::ranges::copy(random.normal(size, 1e-3F), in.begin());  // Small enough to feel epsilon.
      auto gate = random.spiky(rows * heads, size);
      const auto gain = random.gains(size);
      std::vector<std::uint16_t> f16_in, bf16_gate;
      for (std::size_t i = 0; on.gpu() && rows % 2 == 1 && rows > 1 && i < in.size(); ++i) {
        in[i] = from_f16(f16_in.emplace_back(to_f16(in[i])));
        if (heads > 1) gate[i] = from_bf16(bf16_gate.emplace_back(to_bf16(gate[i])));
      }
      expectation expected;
      for (int v = 0; v < rows * heads; ++v) {
        for (const approx each : normalized(exactly(&in[at(v, size)], size), gain.data(), norm_epsilon)) {
          const float z = gate[expected.size()];
          expected.push_back(each * (silu_gate ? silu(z) : sigmoid(z)));
        }
      }
      for (const forms wanted : output_forms) {
        trial test(on, message("gated_norm rows ", rows, " heads ", heads, silu_gate ? " silu" : " sigmoid", wanted));
        const activations out = test.output(rows, heads * size, wanted);
        test.run(op::gated_norm{f16_in.empty() ? test.put(in) : nullptr, bf16_gate.empty() ? test.put(gate) : nullptr,
                                test.put(gain), size, silu_gate, norm_epsilon, out, test.put(f16_in),
                                test.put(bf16_gate)});
        test.expect(out, expected);
      }
    }
  }
}

}  // namespace moraine::test
