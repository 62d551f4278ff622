// Feed-forward blocks in plain F32.
#pragma once

#include <numbers>

#include "moraine/check/reference_parts.hpp"

namespace moraine::detail::reference {

inline float activated(activation::curve kind, float gate, float up) {
  if (kind == activation::curve::gelu)
    return gate / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3)))) * up;
  if (kind == activation::curve::silu) return gate * sigmoid(gate) * up;
  gate = std::min(gate, 7.0F);
  return gate * sigmoid(1.702F * gate) * (std::clamp(up, -7.0F, 7.0F) + 1);
}

/// `suffix` tells the layer's networks apart.
inline table network(const layer& at_hand, const std::string& suffix, const table& x, int expert = 0,
                     bool swaps = false) {
  const tensor_reader& w = at_hand.weights;
  const int width = at_hand.model.expert_width;
  table gate = w.times("ffn_gate" + suffix, x, {"ffn_gate_up" + suffix, 0, width}, expert);
  table up = w.times("ffn_up" + suffix, x, {"ffn_gate_up" + suffix, width, width}, expert);
  if (swaps) std::swap(gate, up);
  for (std::size_t i = 0; i < up.values.size(); ++i)
    up.values[i] = activated(at_hand.own().form.kind, gate.values[i], up.values[i]);
  return w.times("ffn_down" + suffix, up, {}, expert);
}

/// Takes the engine's choice of experts, but not its weights for them.
/// The fault: the last row's first expert is swapped for the next in the file.
inline block_outputs routed(const layer& at_hand, const table& x, const table& router_in) {
  const checked_rows rows = at_hand.rows;
  const table logits = at_hand.weights.times("ffn_gate_inp", router_in);
  std::map<int, std::vector<float>> shares;  // For each expert in use, its weight in each row.
  for (int row = 0; row < x.rows; ++row) {
    const auto chosen = at_hand.seen.experts[rows.first + row];
    if (std::ssize(chosen) != at_hand.model.experts_used) throw error("the engine did not show its routing");
    std::vector<float> p;
    for (const int e : chosen) p.push_back(logits[row][e]);
    softmax(p);
    for (std::size_t i = 0; i < p.size(); ++i) shares.try_emplace(chosen[i], x.rows).first->second[row] += p[i];
  }
  block_outputs out{{x.rows, x.width}, {x.rows, x.width}};
  const int swapped = at_hand.seen.experts[rows.end - 1][0];
  for (const auto& [expert, share] : shares) {
    const table y = network(at_hand, "_exps", x, expert);
    const table other = expert == swapped ? network(at_hand, "_exps", x, (expert + 1) % logits.width) : y;
    for (int row = 0; row < x.rows; ++row) {
      add_scaled(out.right[row], share[row], y[row], x.width);
      add_scaled(out.faulty[row], share[row], other[row], x.width);
    }
  }
  return out;
}

inline void normalize_rows(const layer& at_hand, table& x, const std::string& gain_name) {
  const auto gain = at_hand.weights.floats(gain_name);
  for (int row = 0; row < x.rows; ++row) at_hand.normalize(x[row], gain);
}

/// The fault of a dense FFN: gate and up are swapped.
inline block_outputs feed_forward(const layer& at_hand) {
  const auto shown = [&](probed what) { return at_hand.shown(what, at_hand.rows.first); };
  const table x = shown(probed::ffn_in);
  if (at_hand.model.experts == 0) return {network(at_hand, "", x), network(at_hand, "", x, 0, true)};
  const bool apart = at_hand.model.post_norms;
  block_outputs out = routed(at_hand, x, apart ? shown(probed::router_in) : x);
  if (at_hand.own().dense_width == 0) return out;

  table dense = apart ? network(at_hand, "", shown(probed::dense_in)) : network(at_hand, "_shexp", x);
  if (apart) normalize_rows(at_hand, dense, "post_ffw_norm_1.weight");
  const table gate = at_hand.own().gated_shared ? at_hand.weights.times("ffn_gate_inp_shexp", x) : table{};
  for (table* sum : {&out.right, &out.faulty}) {
    if (apart) normalize_rows(at_hand, *sum, "post_ffw_norm_2.weight");
    for (int row = 0; row < x.rows; ++row)
      add_scaled((*sum)[row], gate.rows > 0 ? sigmoid(gate[row][0]) : 1, dense[row], x.width);
  }
  return out;
}

}  // namespace moraine::detail::reference
