// The residual, activations and the n-gram embedding.
#include <numbers>

#include "ops/convolution.hpp"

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
      auto in = random.normal(at(rows.rows, channels));
      std::vector<std::uint16_t> halves;
      for (float& each : in) {
        if (on.gpu() && channels == 128) each = from_bf16(halves.emplace_back(to_bf16(each)));
      }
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
      test.run(op::keep_history{rows.on(test), halves.empty() ? test.put(in) : nullptr, history, channels, depth,
                                test.put(halves)});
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

}  // namespace moraine::test
