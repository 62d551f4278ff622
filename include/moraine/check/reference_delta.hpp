// Gated DeltaNet in plain F32.
#pragma once

#include "moraine/check/reference_parts.hpp"

namespace moraine::detail::reference {

/// silu of the causal convolution, with zeros before the first row.
inline table convolved(const layer& at_hand, const table& u) {
  const auto weights = at_hand.weights.floats("ssm_conv1d.weight");
  const int taps = at_hand.model.delta_taps;
  table y{u.rows, u.width};
  for_each_row(at_hand.pool, u.rows, [&](int t) {
    for (int c = 0; c < u.width; ++c) {
      float total = 0;
      for (int back = 0; back < taps && back <= t; ++back)
        total += weights[c * taps + taps - 1 - back] * u[t - back][c];
      y[t][c] = total * sigmoid(total);
    }
  });
  return y;
}

/// Of `groups` equal stretches of each row: the columns `cuts[0]` to `cuts[1]` of all, then the next of all, and so on.
inline table regrouped(const table& x, int groups, const std::vector<int>& cuts) {
  table y{x.rows, groups * (cuts.back() - cuts.front())};
  for (int t = 0; t < x.rows; ++t) {
    float* to = y[t];
    for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
      for (int g = 0; g < groups; ++g)
        to = std::copy_n(x[t] + at(g, x.width / groups) + cuts[i], cuts[i + 1] - cuts[i], to);
    }
  }
  return y;
}

/// `gate` has only the checked rows.
struct delta_products {
  table qkv, gate, beta, alpha;

  explicit delta_products(const layer& at_hand) {
    const tensor_reader& w = at_hand.weights;
    const op::delta_shape shape = at_hand.model.delta;
    const int heads = shape.value_heads, groups = shape.key_heads, each = heads / groups, size = shape.size;
    const table x = at_hand.shown(probed::mixer_in, 0), last = at_hand.shown(probed::mixer_in, at_hand.rows.first);
    if (w.has("ssm_in.weight")) {
      qkv = regrouped(w.times("ssm_in", x), groups, {0, size, 2 * size, (2 + each) * size});
      gate = regrouped(w.times("ssm_in", last), groups, {(2 + each) * size, (2 + 2 * each) * size});
    } else {
      qkv = w.times("attn_qkv", x, {"attn_qkv_gate", 0, shape.channels()});
      gate = w.times("attn_gate", last, {"attn_qkv_gate", shape.channels(), heads * size});
    }
    if (w.has("ssm_ba.weight")) {
      const table both = w.times("ssm_ba", x);
      beta = regrouped(both, groups, {0, each});
      alpha = regrouped(both, groups, {each, 2 * each});
    } else {
      beta = w.times("ssm_beta", x, {"ssm_beta_alpha", 0, heads});
      alpha = w.times("ssm_alpha", x, {"ssm_beta_alpha", heads, heads});
    }
  }
};

/// The fault: the state is zeroed before the first decoded row.
inline block_outputs delta_net(const layer& at_hand) {
  const tensor_reader& w = at_hand.weights;
  const checked_rows rows = at_hand.rows;
  const op::delta_shape shape = at_hand.model.delta;
  const int size = shape.size, key_heads = shape.key_heads, heads = shape.value_heads;
  const auto gain = w.floats("ssm_norm.weight"), rate = w.floats("ssm_a"), bias = w.floats("ssm_dt.bias");
  const delta_products in(at_hand);
  table qkv = convolved(at_hand, in.qkv);
  for_each_row(at_hand.pool, qkv.rows, [&](int t) {
    for (int h = 0; h < 2 * key_heads; ++h)
      at_hand.shorten(qkv[t] + at(h, size), size, 1, h < key_heads ? 1 / std::sqrt(static_cast<float>(size)) : 1);
  });

  table mixed{rows.count(), heads * size};
  const auto scan = [&](int start) {
    at_hand.pool.for_each(heads, [&](int h) {
      const int key_head = shape.grouped ? h * key_heads / heads : h % key_heads;
      table state{size, size};
      std::vector<float> change(size);
      for (int t = start; t < rows.end; ++t) {
        const float *q = qkv[t] + at(key_head, size), *k = q + at(key_heads, size);
        const float a = in.alpha[t][h] + bias[h], decay = std::exp(rate[h] * (a > 20 ? a : std::log1p(std::exp(a))));
        std::copy_n(qkv[t] + at(2 * key_heads + h, size), size, change.begin());
        for (int i = 0; i < size; ++i) add_scaled(change.data(), -decay * k[i], state[i], size);
        const float strength = sigmoid(in.beta[t][h]);
        for (int i = 0; i < size; ++i) {
          float *own = state[i], step = strength * k[i];
          for (int j = 0; j < size; ++j) own[j] = decay * own[j] + step * change[j];
        }
        if (t < rows.first) continue;
        float* out = mixed[t - rows.first] + at(h, size);
        std::fill_n(out, size, 0);
        for (int i = 0; i < size; ++i) add_scaled(out, q[i], state[i], size);
        at_hand.normalize(out, gain);
        const float* z = in.gate[t - rows.first] + at(h, size);
        for (int i = 0; i < size; ++i) out[i] *= sigmoid(z[i]) * (at_hand.model.delta_silu_gate ? z[i] : 1);
      }
    });
    return w.times("ssm_out", mixed);
  };
  return {scan(0), scan(rows.decoded)};
}

}  // namespace moraine::detail::reference
