// Attention in plain F32.
#pragma once

#include "moraine/check/reference_parts.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::detail::reference {

/// In the plainest way: 15 levels for each 32 values.
inline void round_to_4_bits(table& x) {
  for (std::size_t first = 0; first < x.values.size(); first += 32) {
    const auto group = std::span(x.values).subspan(first, 32);
    const auto [lowest, highest] = std::ranges::minmax(group);
    const float step = std::max(-lowest, highest) / 7;
    for (float& each : group) each = step > 0 ? step * std::round(each / step) : 0;
  }
}

/// Row t of `x` has position `first + t`.
inline void normalize_and_rotate(const layer& at_hand, table& x, int first, int heads, const std::string& gain_name) {
  const attention_config& a = at_hand.own().attention;
  const tensor_reader whole(at_hand.file, "", {}, at_hand.pool);
  const auto divisors = whole.has("rope_freqs.weight") ? whole.floats("rope_freqs.weight") : std::vector<float>{};
  const auto frequencies = rope_frequencies(a.rope, divisors);
  const auto gain = a.head_norms ? at_hand.weights.floats(gain_name) : std::vector<float>{};
  const double magnitude = rope_magnitude(a.rope);
  for_each_row(at_hand.pool, x.rows * heads, [&](int vector) {
    float* head = x[vector / heads] + at(vector % heads, x.width / heads);
    if (a.head_norms) at_hand.normalize(head, gain);
    const int position = first + vector / heads;
    for (int i = 0; i < a.rope.pairs; ++i) {
      float &one = head[a.rope.adjacent ? 2 * i : i], &other = head[a.rope.adjacent ? 2 * i + 1 : i + a.rope.pairs];
      const double angle = static_cast<double>(position) * frequencies[i], p = magnitude * one, q = magnitude * other;
      one = p * std::cos(angle) - q * std::sin(angle);
      other = p * std::sin(angle) + q * std::cos(angle);
    }
  });
}

/// For sparse attention, the tokens of the blocks that the engine chose, and those of the unfinished block.
inline std::vector<int> attended(const layer& at_hand, int position) {
  const attention_config& a = at_hand.own().attention;
  int next = a.slides ? std::max(position + 1 - at_hand.model.window, 0) : 0;
  std::vector<int> tokens;
  if (at_hand.own().sparse()) {
    const int ratio = 1 << a.block_shift;
    next = (position + 1) / ratio * ratio;
    for (const int block : at_hand.seen.blocks[position]) {
      for (int i = 0; block >= 0 && i < ratio && block * ratio < next; ++i) tokens.push_back(block * ratio + i);
    }
    if (std::ssize(tokens) != std::min(next, at_hand.model.index_tokens))
      throw error(message("layer ", at_hand.number, " chose ", tokens.size(), " tokens at position ", position));
  }
  while (next <= position) tokens.push_back(next++);
  return tokens;
}

/// The fault: in place of the page that the last row uses most, the page farthest from it is read.
inline block_outputs attention(const layer& at_hand, kv_format stored) {
  const tensor_reader& w = at_hand.weights;
  const attention_config& a = at_hand.own().attention;
  const checked_rows rows = at_hand.rows;
  const int size = a.head_size, stride = a.gated ? 2 * size : size, queries = a.heads * stride,
            keys = a.kv_heads * size;
  const table x = at_hand.shown(probed::mixer_in, 0);
  table q = w.times("attn_q", at_hand.shown(probed::mixer_in, rows.first), {"attn_qkv", 0, queries});
  table k = w.times("attn_k", x, {"attn_qkv", queries, keys});
  table v = a.keys_as_values ? k : w.times("attn_v", x, {"attn_qkv", queries + keys, keys});
  normalize_and_rotate(at_hand, q, rows.first, a.heads, "attn_q_norm.weight");
  normalize_and_rotate(at_hand, k, 0, a.kv_heads, "attn_k_norm.weight");
  for (int head = 0; a.value_norm && head < v.rows * a.kv_heads; ++head)
    at_hand.shorten(&v.values[at(head, size)], size, size);
  const auto sinks = a.sinks ? w.floats("attn_sinks.weight") : std::vector<float>{};

  const auto attend = [&](int lost_page, int other_page) {
    table mixed{rows.count(), a.heads * size};
    at_hand.pool.for_each(rows.count(), [&](int row) {
      std::vector<int> tokens = attended(at_hand, rows.first + row);
      for (int& t : tokens) t = t / page_tokens == lost_page ? other_page * page_tokens + t % page_tokens : t;
      for (int h = 0; h < a.heads; ++h) {
        const std::int64_t own = at(h / (a.heads / a.kv_heads), size);
        const float* query = q[row] + at(h, stride);
        std::vector<float> scores;
        scores.reserve(tokens.size() + 1);
        for (const int t : tokens)
          scores.push_back(a.scale * std::transform_reduce(query, query + size, k[t] + own, 0.0F));
        if (a.sinks) scores.push_back(sinks[h]);
        softmax(scores);
        float* out = mixed[row] + at(h, size);
        for (std::size_t i = 0; i < tokens.size(); ++i) add_scaled(out, scores[i], v[tokens[i]] + own, size);
        for (int i = 0; a.gated && i < size; ++i) out[i] *= sigmoid(query[size + i]);
      }
    });
    return w.times("attn_output", mixed);
  };
  const int pages = rows.first / page_tokens;
  std::vector<int> use(rows.end / page_tokens + 1);
  for (const int t : attended(at_hand, rows.end - 1)) ++use[t / page_tokens];
  const int lost = static_cast<int>(std::ranges::max_element(use) - use.begin());
  block_outputs out{attend(-1, -1), attend(lost, 2 * lost < pages ? pages - 1 : 0)};
  if (stored != kv_format::k8v4 && stored != kv_format::q4_0) return out;
  if (stored == kv_format::q4_0) round_to_4_bits(k);
  round_to_4_bits(v);
  out.rounded = attend(-1, -1);
  return out;
}

}  // namespace moraine::detail::reference
