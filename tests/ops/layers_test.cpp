// The residual, the n-gram embedding and Gated DeltaNet.
#include <numbers>

#include "ops/operands.hpp"

namespace moraine::test {
namespace {

struct residual_shape {
  int rows, streams, width;

  int vectors() const { return rows * streams; }

  friend std::ostream& operator<<(std::ostream& out, residual_shape s) {
    return out << " rows " << s.rows << " streams " << s.streams << " width " << s.width;
  }
};

constexpr std::array<residual_shape, 7> residual_shapes{
    {{1, 4, 2560}, {11, 4, 2560}, {3, 1, 576}, {70, 4, 96}, {5, 1, 5120}, {133, 1, 32}, {8, 2, 320}}};

void append(expectation& to, const expectation& more) { to.insert(to.end(), more.begin(), more.end()); }

struct add_norm_mode {
  const char* name;
  bool delta, inject, replace, norm;
  float scale;
};

void try_add_norm(device& on, dice& random, residual_shape shape, add_norm_mode mode) {
  const auto [rows, streams, width] = shape;
  const auto before = random.spiky(shape.vectors(), width), gain = random.gains(mode.norm ? streams * width : 0);
  auto delta = random.spiky(mode.delta ? rows : 0, width);
  if (mode.replace) std::ranges::copy(random.normal(width, 1e-3F), delta.begin());  // Small enough to feel epsilon.
  const auto inject = random.normal(mode.inject ? shape.vectors() : 0, 6);
  expectation residual, out, inverse;
  for (int v = 0; v < shape.vectors(); ++v) {
    expectation x = mode.replace ? expectation(width) : exactly(&before[at(v, width)], width);
    const approx w = mode.inject ? sigmoid(reciprocal(streams) * inject[v]) * 2 : 1;
    for (int i = 0; mode.delta && i < width; ++i) x[i] = x[i] + w * mode.scale * delta[at(v / streams, width) + i];
    append(residual, x);
    inverse.push_back(inverse_rms(x, norm_epsilon));
    if (mode.norm) append(out, normalized(x, &gain[at(v % streams, width)], norm_epsilon));
  }
  for (const forms wanted : std::span(output_forms).first(mode.norm ? output_forms.size() : 1)) {
    trial test(on, message("add_norm ", mode.name, shape, mode.norm ? wanted : forms{}));
    op::add_norm add{mode.replace ? test.poisoned<float>(before.size()) : test.put(before),
                     rows,
                     streams,
                     width,
                     test.put(delta),
                     test.put(inject),
                     mode.scale,
                     mode.replace};
    if (mode.norm) {
      add.gain = test.put(gain);
      add.epsilon = norm_epsilon;
      add.out = test.output(rows, streams * width, wanted);
      add.inverse_rms = test.poisoned<float>(wanted.bf16 ? shape.vectors() : 0);
    }
    test.run(add);
    test.expect("residual", add.residual, residual, width);
    if (mode.norm) test.expect(add.out, out);
    if (add.inverse_rms) test.expect("inverse_rms", add.inverse_rms, inverse, streams);
  }
}

/// With `beside` it ends a layer, and otherwise it makes the inputs of `reads` blocks.
void try_add_normed(device& on, dice& random, int rows, int width, bool beside, int reads) {
  const auto before = random.spiky(rows, width), other = random.spiky(beside ? rows : 0, width);
  auto delta = random.spiky(rows, width);
  std::ranges::copy(random.normal(width, 1e-3F), delta.begin());  // Small enough to feel epsilon.
  const std::vector<float> scale(reads == 0 ? 1 : 0, 0.37F);
  const std::array factors{1.0F, 0.02F, 3.0F};
  std::array<std::vector<float>, 6> gains;  // Of the reads, then of the sum and of its two parts.
  for (auto& each : gains) each = random.gains(width);
  const auto normed = [&](expectation x, int gain) {
    return normalized(std::move(x), gains[gain].data(), norm_epsilon);
  };
  expectation sums, residual, outs[3];
  for (int row = 0; row < rows; ++row) {
    expectation y = exactly(&delta[at(row, width)], width);
    if (beside)
      std::ranges::transform(normed(y, 4), normed(exactly(&other[at(row, width)], width), 5), y.begin(), std::plus{});
    append(sums, y);
    y = normed(y, 3);
    for (int i = 0; i < width; ++i) y[i] = (y[i] + before[at(row, width) + i]) * (scale.empty() ? 1 : scale[0]);
    append(residual, y);
    for (int r = 0; r < reads; ++r) {
      for (const approx each : normed(y, r)) outs[r].push_back(each * factors[r]);
    }
  }
  trial test(on, message("add_normed ", rows, 'x', width, beside ? " of two parts" : "", " for ", reads, " reads"));
  op::add_normed add{test.put(before),
                     rows,
                     width,
                     norm_epsilon,
                     test.put(delta),
                     test.put(gains[3]),
                     test.put(scale),
                     test.put(other),
                     test.put(gains[4]),
                     test.put(gains[5])};
  for (int r = 0; r < reads; ++r)
    add.reads[r] = {test.put(gains[r]), factors[r], test.output(rows, width, output_forms[(3 + r) % 4])};
  test.run(add);
  test.expect("delta", add.delta, sums, width);
  test.expect("residual", add.residual, residual, width);
  for (int r = 0; r < reads; ++r) test.expect(add.reads[r].out, outs[r]);
}

approx curved(activation::curve kind, double gate, double up) {
  if (kind == activation::curve::clamped) {
    gate = std::min(gate, 7.0);
    return sigmoid(rounded(1.702 * gate, 0, 2)) * gate * (approx(std::clamp(up, -7.0, 7.0)) + 1);
  }
  // (1 + tanh z) / 2 is the sigmoid of 2z.
  return sigmoid(rounded(2 * std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3)), 0, 4)) * gate *
         up;
}

/// The operands of a causal convolution over runs with a history.
struct convolution {
  const batch& rows;
  int channels, taps, dilation;
  int depth = (taps - 1) * dilation;
  std::vector<float> in{}, history{}, weights{};

  convolution& filled(dice& random) {
    in = random.spiky(rows.rows, channels);
    history = random.spiky(batch::sequences * depth, channels);
    weights = random.normal(at(channels, taps), 0.5F);
    return *this;
  }

  expectation activated(int row) const {
    expectation y(channels);
    for (int c = 0; c < channels; ++c) {
      sum total;
      for (int k = 0; k < taps; ++k) {
        total += approx(weights[c * taps + k]) *
                 rows.earlier(row, (taps - 1 - k) * dilation, in, history, depth, channels)[c];
      }
      y[c] = silu(total.total());
    }
    return y;
  }

  state_view history_on(trial& test) const { return {test.put(history), at(depth, channels)}; }
};

std::string describe(op::delta_shape shape) { return message(" heads ", shape.key_heads, '/', shape.value_heads); }

void try_delta_prepare(device& on, dice& random, op::delta_shape shape, const batch& rows) {
  const int heads = shape.value_heads, size = shape.size;
  convolution conv{rows, shape.channels(), 4, 1};
  conv.filled(random);
  for (float& weight : std::span(conv.weights).first(size * conv.taps)) weight *= 1e-4F;  // One head feels epsilon.
  auto alpha = random.normal(rows.rows * heads, 9), beta = random.normal(rows.rows * heads, 3);
  alpha.front() = beta.back() = outlier;
  alpha.back() = beta.front() = -outlier;
  const auto rate = random.normal(heads, 0.3F, -1), bias = random.normal(heads);
  expectation out, gates;
  for (int row = 0; row < rows.rows; ++row) {
    expectation y = conv.activated(row);
    for (int h = 0; h < 2 * shape.key_heads; ++h) {
      const auto head = std::span(y).subspan(h * size, size);
      const approx factor = inverse_root(sum_of_squares(head) + norm_epsilon);
      for (approx& each : head) each = h < shape.key_heads ? each * factor * inverse_root(size) : each * factor;
    }
    append(out, y);
    for (int h = 0; h < heads; ++h) {
      gates.push_back(softplus(approx(alpha[row * heads + h]) + bias[h]) * rate[h]);
      gates.push_back(sigmoid(beta[row * heads + h]));
    }
  }
  trial test(on, message("delta_prepare", describe(shape), rows));
  auto *got = test.poisoned<float>(out.size()), *got_gates = test.poisoned<float>(gates.size());
  test.run(op::delta_prepare{rows.on(test), shape, test.put(conv.in), conv.history_on(test), test.put(conv.weights),
                             conv.taps, test.put(alpha), test.put(beta), test.put(rate), test.put(bias), norm_epsilon,
                             got, reinterpret_cast<op::delta_gate*>(got_gates)});
  test.expect("out", got, out, shape.channels());
  test.expect("gates", got_gates, gates, 2 * heads);
}

/// One column of one head's state: the recurrence treats each by itself.
///
/// Bounds on single elements would double at every step. But a step multiplies the column's error by
/// decay * (1 - beta k k'), which never lengthens it, so the bound is on that length, with each step's own roundings
/// added as independent errors.
class state_column {
 public:
  /// `loss` is what one product over the key index can lose, as a share of its terms' magnitudes.
  state_column(const float* first, int size, double loss) : loss_(loss), column_(size) {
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
    const double own = loss_ * (gate.beta * (reach + std::abs(v)) + std::abs(d)) +
                       (decay.error + ulp * decay.value) * std::sqrt(length);
    error_ = std::hypot(decay.value * error_, own);
    double out = 0, out_reach = 0, q_length = 0;
    for (std::size_t i = 0; i < column_.size(); ++i) {
      out_reach += std::abs(column_[i] * q[i]) + std::abs(k[i] * d * q[i]);
      column_[i] += k[i] * d;
      out += column_[i] * q[i];
      q_length += q[i] * q[i];
    }
    return {out, error_ * std::sqrt(q_length) + loss_ * out_reach};
  }

  approx operator[](int i) const { return rounded(column_[i], error_); }

 private:
  double loss_, error_ = 0;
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

void try_delta_scan(device& on, dice& random, op::delta_shape shape, const batch& rows) {
  const int heads = shape.value_heads, size = shape.size;
  const auto in = scan_input(random, shape, rows.rows);
  const auto before = random.normal(at(batch::sequences * heads, size * size), 0.1F);
  std::vector<op::delta_gate> gates(at(rows.rows, heads));
  for (std::size_t i = 0; i < gates.size(); ++i) {  // From heads that never forget to ones whose decay underflows.
    constexpr std::array rates{0.0F, 0.02F, 0.5F, 30.0F};
    gates[i] = {-rates[i % heads % rates.size()] * std::abs(random.normal()), random.below(1001) / 1000.0F};
  }
  // The chunked form chains two products, and rounds both operands of each.
  const bool chunked = on.gpu() && rows.runs.size() == 1 && rows.rows > max_step_rows;
  const double loss = chunked ? summing_on_tensor_cores(size) + 4 * tf32_rounding : summing(size) + 3 * ulp;
  const int stride = rows.rows * heads / 400 | 1;

  expectation state(before.begin(), before.end()), out(at(rows.rows, heads * size), unchecked);
  int first = 0;
  for (const run& each : rows.runs) {
    for (int c = 0; c < heads * size; ++c) {
      const int head = c / size, key_head = shape.grouped ? head * shape.key_heads / heads : head % shape.key_heads;
      const std::int64_t start = at(each.sequence * heads + head, size * size) + c % size;
      const bool sampled = c % stride == 0;
      state_column column(&before[start], size, loss);
      for (int row = first; sampled && row < first + each.length; ++row) {
        const float* own = &in[at(row, shape.channels())];
        out[at(row, heads * size) + c] = column.step(own + key_head * size, own + (shape.key_heads + key_head) * size,
                                                     own[2 * shape.key_heads * size + c], gates[row * heads + head]);
      }
      for (int i = 0; i < size; ++i) state[start + i * size] = sampled ? column[i] : unchecked;
    }
    first += each.length;
  }
  trial test(on, message("delta_scan", describe(shape), rows));
  const op::delta_scan scan{rows.on(test),
                            shape,
                            test.put(in),
                            test.put(gates),
                            {test.put(before), at(heads, size * size)},
                            test.poisoned<float>(out.size())};
  test.run(scan);
  test.expect("out", scan.out, out, heads * size);
  test.expect("state (sequence and head, element)", scan.state.data, state, size * size);
}

constexpr op::delta_shape small_delta{2, 6, 128}, real_delta{16, 48, 128};

}  // namespace

MORAINE_OP_TEST(swiglu) {
  dice random;
  for (const auto& [rows, columns] : {std::pair{1, 640}, {7, 320}, {70, 576}, {261, 32}, {3, 17408}}) {
    for (const bool has_up : {true, false}) {
      const int stride = has_up ? 2 * columns : columns;
      const float gate_scale = has_up ? 1 : 0.25F;
      const auto in = random.spiky(rows, stride);
      expectation expected;
      for (int i = 0; i < rows * columns; ++i) {
        const float* gate = &in[at(i / columns, stride) + i % columns];
        expected.push_back(silu(approx(gate_scale) * *gate) * (has_up ? gate[columns] : 1));
      }
      for (const forms wanted : output_forms) {
        trial test(on, message("swiglu ", rows, 'x', columns, has_up ? "" : " without up", wanted));
        const float* gate = test.put(in);
        const activations out = test.output(rows, columns, wanted);
        test.run(op::swiglu{gate, has_up ? gate + columns : nullptr, stride, out, {gate_scale}});
        test.expect(out, expected);
      }
    }
  }
}

MORAINE_OP_TEST(swiglu_with_other_curves) {
  constexpr int rows = 9, columns = 704;
  dice random;
  auto in = random.spiky(rows, 2 * columns);
  for (float& each : in) each *= 4;  // Some pass the clamps.
  for (const auto kind : {activation::curve::gelu, activation::curve::clamped}) {
    expectation expected;
    for (int i = 0; i < rows * columns; ++i) {
      const float* gate = &in[at(i / columns, 2 * columns) + i % columns];
      expected.push_back(curved(kind, *gate, gate[columns]));
    }
    trial test(on, message("swiglu with curve ", static_cast<int>(kind)));
    const float* gate = test.put(in);
    const activations out = test.output(rows, columns, output_forms[0]);
    test.run(op::swiglu{gate, gate + columns, 2 * columns, out, {1, kind}});
    test.expect(out, expected);
  }
}

MORAINE_OP_TEST(soft_cap) {
  dice random;
  for (const int count : {2, 255, 3 * 2049}) {
    auto values = random.normal(count, 40);
    expectation expected;
    for (const float each : values)
      expected.push_back(through(rounded(each / 30.0, 0), 4, [](double x) { return std::tanh(x); }) * 30);
    values.back() = std::numeric_limits<float>::infinity();
    trial test(on, message("soft_cap of ", count));
    const op::soft_cap cap{test.put(values), count, 30, test.poisoned<float>(on.gpu() ? count : 0)};
    test.run(cap);
    values = test.get(cap.values);
    test.require(std::isinf(values.back()), "hides an infinite logit");
    test.require(!cap.mirror || test.get(cap.mirror) == values, "has another mirror");
    expected.pop_back();
    test.compare("values", std::span(values).first(count - 1), expected, count);
  }
}

MORAINE_OP_TEST(convert) {
  dice random;
  for (const auto& [rows, columns] : {std::pair{1, 2560}, {70, 576}, {261, 32}}) {
    const auto in = random.spiky(rows, columns);
    for (const forms wanted : output_forms) {
      trial test(on, message("convert ", rows, 'x', columns, wanted));
      const activations out = test.output(rows, columns, wanted);
      test.run(op::convert{test.put(in), out});
      test.expect(out, exactly(in.data(), in.size()));
    }
  }
}

MORAINE_OP_TEST(find_peaks) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  dice random;
  for (const auto& [rows, columns] : {std::pair{1, 1}, {3, 255}, {2, 256}, {5, 257}, {3, 49155}, {2, 248320}}) {
    auto logits = random.normal(at(rows, columns), 1, -5);
    const int runs = logit_view::runs(columns);
    std::vector<float> expected(at(rows, runs), -infinity);
    for (int i = 0; i < rows * columns; ++i) {
      float& peak = expected[i / columns * runs + i % columns / logit_view::run];
      if (i % 1500 == 1499) logits[i] = std::array{std::nanf(""), infinity, -infinity}[i / 1500 % 3];
      peak = i % 1500 == 1499 ? infinity : std::max(peak, logits[i]);
    }
    trial test(on, message("find_peaks ", rows, 'x', columns));
    auto* peaks = test.poisoned<float>(expected.size());
    test.run(op::find_peaks{test.put(logits), rows, columns, peaks});
    test.require(test.get(peaks) == expected, "has other peaks");
  }
}

MORAINE_OP_TEST(the_quantizer_rounds_ties_to_even_and_zeroes_tiny_groups) {
  constexpr int groups = 10;
  std::vector<float> in, expected;
  for (int i = 0; i < groups * group_size; ++i) {
    // With a largest magnitude of 127, a group's values are their own codes before rounding.
    const int group = i / group_size;
    const float value = i % group_size == 3 * group ? 127 - group % 2 * 254 : i % 253 - 126.5F;
    const float size = group == 8 ? 0x1p-110F : group == 9 ? 0 : 1;
    in.push_back(value * size);
    expected.push_back(size == 1 ? std::nearbyint(value) : 0);
  }
  trial test(on, "convert");
  const activations out = test.output(1, groups * group_size, {.codes = true});
  test.run(op::convert{test.put(in), out});
  const auto codes = test.get(out.codes);
  const std::size_t i = std::ranges::mismatch(codes, expected).in1 - codes.begin();
  test.require(i == codes.size(), i == codes.size() ? "" : message(in[i], " became the code ", +codes[i]));
}

MORAINE_OP_TEST(add_norm) {
  dice random;
  for (const residual_shape shape : residual_shapes) {
    for (const add_norm_mode mode : {add_norm_mode{"injected", true, true, false, true, 1},
                                     {"scaled", true, false, false, true, 0.22F},
                                     {"replacing", true, false, true, true, 12},
                                     {"replacing without norm", true, false, true, false, 1},
                                     {"without norm", true, true, false, false, 1},
                                     {"without delta", false, false, false, true, 1}}) {
      try_add_norm(on, random, shape, mode);
    }
  }
}

MORAINE_OP_TEST(add_normed) {
  dice random;
  for (const auto& [rows, width] : {std::pair{1, 2816}, {3, 5376}, {70, 32}, {9, 96}}) {
    for (const int reads : {0, 1, 3}) try_add_normed(on, random, rows, width, false, reads);
    try_add_normed(on, random, rows, width, true, 0);
  }
}

MORAINE_OP_TEST(mix_streams) {
  dice random;
  for (const residual_shape shape : residual_shapes) {
    const auto [rows, streams, width] = shape;
    const auto residual = random.spiky(shape.vectors(), width), gate = random.spiky(shape.vectors(), width);
    const auto inverse = random.gains(shape.vectors()), gain = random.gains(streams * width);
    expectation expected;
    for (int i = 0; i < rows * width; ++i) {
      sum total;
      for (int s = 0; s < streams; ++s) {
        const int vector = i / width * streams + s, index = vector * width + i % width;
        total += sigmoid(gate[index]) * residual[index] * inverse[vector] * gain[s * width + i % width];
      }
      expected.push_back(total.total() * reciprocal(streams));
    }
    for (const forms wanted : output_forms) {
      trial test(on, message("mix_streams", shape, wanted));
      const activations out = test.output(rows, width, wanted);
      test.run(op::mix_streams{test.put(residual), test.put(inverse), test.put(gain), test.put(gate), streams, out});
      test.expect(out, expected);
    }
  }
}

MORAINE_OP_TEST(keep_history) {
  dice random;
  for (const batch& rows : assorted_batches()) {
    for (const auto& [channels, depth] : {std::pair{10240, 3}, {10240, 9}, {128, 3}, {96, 1}}) {
      const auto in = random.normal(at(rows.rows, channels));
      const auto before = random.normal(at(batch::sequences * depth, channels));
      expectation expected(before.begin(), before.end());
      int last = -1;
      for (const run& each : rows.runs) {
        last += each.length;
        for (int d = 0; d < depth; ++d) {
          std::copy_n(rows.earlier(last, depth - 1 - d, in, before, depth, channels), channels,
                      expected.begin() + at(each.sequence * depth + d, channels));
        }
      }
      trial test(on, message("keep_history channels ", channels, " depth ", depth, rows));
      const state_view history{test.put(before), at(depth, channels)};
      test.run(op::keep_history{rows.on(test), test.put(in), history, channels, depth});
      test.expect("history", history.data, expected, channels);
    }
  }
}

MORAINE_OP_TEST(ngram_gate) {
  dice random;
  for (const residual_shape shape : residual_shapes) {
    const auto [rows, streams, width] = shape;
    const auto before = random.spiky(shape.vectors(), width), value = random.spiky(rows, width);
    auto key = random.spiky(shape.vectors(), width);
    std::fill_n(key.end() - width, width, 0);  // sign(0) is 0.
    const auto key_gain = random.gains(streams * width), query_gain = random.gains(streams * width);
    const auto conv_gain = random.gains(streams * width);
    expectation residual, normed;
    for (int v = 0; v < shape.vectors(); ++v) {
      const int gains = v % streams * width;
      const auto k = normalized(exactly(&key[at(v, width)], width), &key_gain[gains], norm_epsilon);
      const auto q = normalized(exactly(&before[at(v, width)], width), &query_gain[gains], norm_epsilon);
      sum product;
      for (int i = 0; i < width; ++i) product += k[i] * q[i];
      const approx root = through(product.total() * inverse_root(width), 2,
                                  [](double d) { return std::copysign(std::sqrt(std::max(std::abs(d), 1e-6)), d); });
      const approx gate = v + 1 == shape.vectors() ? sigmoid(0) : sigmoid(root);
      expectation gated = exactly(&value[at(v / streams, width)], width);
      for (int i = 0; i < width; ++i) {
        gated[i] = gated[i] * gate;
        residual.push_back(gated[i] + before[at(v, width) + i]);
      }
      append(normed, normalized(gated, &conv_gain[gains], norm_epsilon));
    }
    trial test(on, message("ngram_gate", shape));
    const op::ngram_gate gate{test.put(before),
                              test.put(key),
                              test.put(value),
                              test.put(key_gain),
                              test.put(query_gain),
                              test.put(conv_gain),
                              rows,
                              streams,
                              width,
                              norm_epsilon,
                              test.poisoned<float>(before.size())};
    test.run(gate);
    test.expect("residual", gate.residual, residual, width);
    test.expect("normed", gate.normed, normed, width);
  }
}

MORAINE_OP_TEST(ngram_conv) {
  dice random;
  for (const batch& rows : assorted_batches()) {
    for (convolution conv : {convolution{rows, 10240, 4, 3}, {rows, 96, 3, 2}}) {
      conv.filled(random);
      const auto before = random.spiky(rows.rows, conv.channels);
      expectation expected;
      for (int row = 0; row < rows.rows; ++row) {
        for (const approx term : conv.activated(row)) expected.push_back(term + before[expected.size()]);
      }
      trial test(on, message("ngram_conv channels ", conv.channels, " taps ", conv.taps, rows));
      float* residual = test.put(before);
      test.run(op::ngram_conv{rows.on(test), test.put(conv.in), conv.history_on(test), test.put(conv.weights),
                              conv.channels, conv.taps, conv.dilation, residual});
      test.expect("residual", residual, expected, conv.channels);
    }
  }
}

MORAINE_OP_TEST(delta_prepare) {
  dice random;
  for (const batch& rows : assorted_batches()) {
    for (const auto shape : {small_delta, real_delta}) try_delta_prepare(on, random, shape, rows);
  }
}

MORAINE_OP_TEST(delta_scan) {
  dice random;
  for (const batch& rows : assorted_batches()) try_delta_scan(on, random, small_delta, rows);
  for (const int length : {31, 32, 33, 64, 301}) try_delta_scan(on, random, {2, 4, 128}, {{3, 0, length}});
  for (const batch& rows : {batch{{0, 5, 3}, {4, 9, 4}}, {{3, 0, 40}}})
    try_delta_scan(on, random, {2, 6, 128, true}, rows);
  for (const batch& rows : {batch{{1, 7, 1}}, {{0, 5, 3}, {4, 9, 4}}, {{2, 0, 131}}}) {
    try_delta_scan(on, random, real_delta, rows);
  }
}

MORAINE_OP_TEST(gated_norm) {
  dice random;
  constexpr int size = 128;
  for (const auto& [rows, heads] : {std::pair{1, 48}, {13, 48}, {7, 1}, {70, 6}}) {
    for (const bool silu_gate : {false, true}) {
      auto in = random.spiky(rows * heads, size);
      std::ranges::copy(random.normal(size, 1e-3F), in.begin());  // Small enough to feel epsilon.
      const auto gate = random.spiky(rows * heads, size), gain = random.gains(size);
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
        test.run(op::gated_norm{test.put(in), test.put(gate), test.put(gain), size, silu_gate, norm_epsilon, out});
        test.expect(out, expected);
      }
    }
  }
}

}  // namespace moraine::test
