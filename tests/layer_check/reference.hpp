// Flash-Next's mixers and experts in plain F32. With the engine they share the file reader and the block decoders,
// which have independent vectors of their own, and no operation. Each can also be computed with a fault.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "layer_check/matrices.hpp"
#include "moraine/plan/plan.hpp"
#include "support/layer_record.hpp"

namespace moraine::test {

using detail::probed;

/// Positions from `first` to `end` are checked. Those from `decoded` on went through the engine one at a time.
struct checked_rows {
  int first, decoded, end;

  int count() const { return end - first; }
};

/// (checked rows, width)
struct block_outputs {
  table right, faulty;
  std::optional<table> rounded{};  ///< If keys or values are stored in 4 bits: `right`, with those rounded.
};

class reference_layer {
 public:
  reference_layer(const gguf::model& file, int layer, const recorded_layer& seen, checked_rows rows,
                  detail::cpu::worker_pool& pool)
      : pool_(pool),
        meta_(file.meta()),
        w_(file, "blk." + std::to_string(layer) + ".", pool),
        layer_(layer),
        seen_(seen),
        rows_(rows) {}

  bool recurrent() const { return w_.has("ssm_out.weight"); }

  /// The fault: the state is zeroed before the first decoded row.
  block_outputs delta_net() const {
    const int size = number("ssm.state_size"), key_heads = number("ssm.group_count");
    const int heads = number("ssm.time_step_rank"), taps = number("ssm.conv_kernel"), query_width = key_heads * size;
    const table x = input(probed::mixer_in, 0), last = input(probed::mixer_in, rows_.first);
    const auto conv = w_.floats("ssm_conv1d.weight"), gain = w_.floats("ssm_norm.weight");
    const auto rate = w_.floats("ssm_a"), bias = w_.floats("ssm_dt.bias");

    // Only the checked rows need queries, but the state is made of all keys and values.
    const int query_start = std::max(0, rows_.first - taps + 1);
    table q =
        convolved(w_.times("attn_qkv.weight", input(probed::mixer_in, query_start), 0, query_width), conv.data(), taps);
    table kv = convolved(w_.times("attn_qkv.weight", x, query_width, query_width + heads * size),
                         &conv[at(query_width, taps)], taps);
    pool_.for_each(key_heads, [&](int h) {
      for (int t = 0; t < q.rows; ++t) shorten(q[t] + h * size, size, 1, 1 / std::sqrt(static_cast<float>(size)));
      for (int t = 0; t < kv.rows; ++t) shorten(kv[t] + h * size, size, 1, 1);
    });
    const table alpha = w_.times("ssm_alpha.weight", x), beta = w_.times("ssm_beta.weight", x);
    const table z = w_.times("attn_gate.weight", last);

    const auto scan = [&](int start, table& out) {
      pool_.for_each(heads, [&](int h) {
        table state{size, size};
        std::vector<float> change(size);
        for (int t = start; t < rows_.end; ++t) {
          const float *k = kv[t] + h % key_heads * size, *v = kv[t] + query_width + h * size;
          const float a = alpha[t][h] + bias[h], decay = std::exp(rate[h] * (a > 20 ? a : std::log1p(std::exp(a))));
          std::copy_n(v, size, change.begin());
          for (int i = 0; i < size; ++i) add_scaled(change.data(), -decay * k[i], state[i], size);
          const float strength = sigmoid(beta[t][h]);
          for (int i = 0; i < size; ++i) {
            float *own = state[i], step = strength * k[i];
            for (int j = 0; j < size; ++j) own[j] = decay * own[j] + step * change[j];
          }
          if (t < rows_.first) continue;
          float* o = out[t - rows_.first] + h * size;
          std::fill_n(o, size, 0);
          for (int i = 0; i < size; ++i) add_scaled(o, q[t - query_start][h % key_heads * size + i], state[i], size);
          shorten(o, size, size, 1);
          for (int i = 0; i < size; ++i) o[i] *= gain[i] * sigmoid(z[t - rows_.first][h * size + i]);
        }
      });
      return w_.times("ssm_out.weight", out);
    };
    table mixed{rows_.count(), heads * size};
    return {scan(0, mixed), scan(rows_.decoded, mixed)};
  }

  /// The fault: in place of the page that the last row uses most, the page farthest from it is read.
  block_outputs attention(kv_format stored) const {
    const int size = number("attention.key_length"), heads = number("attention.head_count");
    const int kv_heads = number("attention.head_count_kv");
    const table x = input(probed::mixer_in, 0);
    table v = w_.times("attn_v.weight", x);
    table q = w_.times("attn_q.weight", input(probed::mixer_in, rows_.first)), k = w_.times("attn_k.weight", x);
    normalize_and_rotate(q, rows_.first, heads, w_.floats("attn_q_norm.weight"));
    normalize_and_rotate(k, 0, kv_heads, w_.floats("attn_k_norm.weight"));

    const auto attend = [&](int lost_page, int other_page) {
      table mixed{rows_.count(), heads * size};
      for (int vector = 0; vector < rows_.count() * heads; ++vector) {
        const int row = vector / heads, h = vector % heads, kv_start = h / (heads / kv_heads) * size;
        const float *query = q[row] + 2 * h * size, *gate = query + size;
        std::vector<int> tokens = attended(rows_.first + row);
        std::vector<float> scores;
        for (int& t : tokens) {
          if (t / page == lost_page) t = other_page * page + t % page;
          scores.push_back(std::transform_reduce(query, query + size, k[t] + kv_start, 0.0F) / std::sqrt(size));
        }
        softmax(scores);
        float* o = mixed[row] + h * size;
        for (std::size_t i = 0; i < tokens.size(); ++i) add_scaled(o, scores[i], v[tokens[i]] + kv_start, size);
        for (int i = 0; i < size; ++i) o[i] *= sigmoid(gate[i]);
      }
      return w_.times("attn_output.weight", mixed);
    };
    const int pages = rows_.first / page;
    std::vector<int> use(pages + 1);
    for (const int t : attended(rows_.end - 1)) ++use[std::min(t / page, pages)];
    const int lost = static_cast<int>(std::max_element(use.begin(), use.end() - 1) - use.begin());
    block_outputs out{attend(-1, -1), attend(lost, 2 * lost < pages ? pages - 1 : 0)};
    if (stored != kv_format::k8v4 && stored != kv_format::q4_0) return out;
    if (stored == kv_format::q4_0) round_to_4_bits(k);
    round_to_4_bits(v);
    out.rounded = attend(-1, -1);
    return out;
  }

  /// Takes the engine's choice of experts, but not its weights for them.
  /// The fault: the last row's first expert is swapped for the next in the file.
  block_outputs experts() const {
    const table x = input(probed::ffn_in, rows_.first), logits = w_.times("ffn_gate_inp.weight", x);
    std::map<int, std::vector<float>> shares;  // For each expert in use, its weight in each row.
    for (int row = 0; row < x.rows; ++row) {
      const auto chosen = seen_.experts[rows_.first + row];
      if (std::ssize(chosen) != number("expert_used_count")) throw error("the engine did not show its routing");
      std::vector<float> p;
      for (const int e : chosen) p.push_back(logits[row][e]);
      softmax(p);
      for (std::size_t i = 0; i < p.size(); ++i) shares.try_emplace(chosen[i], x.rows).first->second[row] += p[i];
    }

    const table shared = feed_forward("shexp", 0, number("expert_shared_feed_forward_length"), x);
    const table shared_gate = w_.times("ffn_gate_inp_shexp.weight", x);
    table base{x.rows, x.width};
    for (int row = 0; row < x.rows; ++row) add_scaled(base[row], sigmoid(shared_gate[row][0]), shared[row], x.width);
    block_outputs out{base, base};
    const int swapped = seen_.experts[rows_.end - 1][0], width = number("expert_feed_forward_length");
    for (const auto& [expert, share] : shares) {
      const table y = feed_forward("exps", expert, width, x);
      const table other = expert == swapped ? feed_forward("exps", (expert + 1) % logits.width, width, x) : y;
      for (int row = 0; row < x.rows; ++row) {
        add_scaled(out.right[row], share[row], y[row], x.width);
        add_scaled(out.faulty[row], share[row], other[row], x.width);
      }
    }
    return out;
  }

  /// What the engine showed, from a position to the end.
  table input(probed what, int first) const {
    table x{rows_.end - first, number("embedding_length")};
    for (int t = first; t < rows_.end; ++t) {
      const auto row = seen_.values.at(what)[t];
      if (std::ssize(row) != x.width) throw error(detail::message("the engine did not show position ", t));
      std::ranges::copy(row, x[t - first]);
    }
    return x;
  }

  static constexpr int page = 64;

 private:
  static float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

  static void add_scaled(float* to, float factor, const float* from, int count) {
    for (int i = 0; i < count; ++i) to[i] += factor * from[i];
  }

  static void softmax(std::vector<float>& x) {
    const float top = std::ranges::max(x);
    double total = 0;
    for (float& each : x) total += each = std::exp(each - top);
    for (float& each : x) each /= total;
  }

  /// In the plainest way: 15 levels for each 32 values.
  static void round_to_4_bits(table& x) {
    for (std::size_t first = 0; first < x.values.size(); first += 32) {
      const auto group = std::span(x.values).subspan(first, 32);
      const auto [lowest, highest] = std::ranges::minmax(group);
      const float step = std::max(-lowest, highest) / 7;
      for (float& each : group) each = step > 0 ? step * std::round(each / step) : 0;
    }
  }

  int number(const std::string& key) const { return meta_.get<int>("qwen4exp." + key); }

  /// x = scale * x / sqrt(sum of squares / divisor + epsilon)
  void shorten(float* x, int size, int divisor, float scale) const {
    const float factor = scale / std::sqrt(std::transform_reduce(x, x + size, x, 0.0F) / divisor + epsilon_);
    for (int i = 0; i < size; ++i) x[i] *= factor;
  }

  /// silu of the causal convolution, with zeros before the first row.
  table convolved(const table& u, const float* weights, int taps) const {
    table y{u.rows, u.width};
    for_each_row(pool_, u.rows, [&](int t) {
      for (int c = 0; c < u.width; ++c) {
        float total = 0;
        for (int back = 0; back < taps && back <= t; ++back)
          total += weights[c * taps + taps - 1 - back] * u[t - back][c];
        y[t][c] = total * sigmoid(total);
      }
    });
    return y;
  }

  void normalize_and_rotate(table& x, int first_position, int heads, const std::vector<float>& gain) const {
    const int pairs = number("rope.dimension_count") / 2, size = static_cast<int>(gain.size());
    const double base = meta_.get<float>("qwen4exp.rope.freq_base");
    for_each_row(pool_, x.rows * heads, [&](int vector) {
      float* head = x[vector / heads] + vector % heads * (x.width / heads);
      const int position = first_position + vector / heads;
      shorten(head, size, size, 1);
      for (int i = 0; i < size; ++i) head[i] *= gain[i];
      for (int i = 0; i < pairs; ++i) {
        const double angle = position * std::pow(base, -1.0 * i / pairs), a = head[i], b = head[i + pairs];
        head[i] = a * std::cos(angle) - b * std::sin(angle);
        head[i + pairs] = a * std::sin(angle) + b * std::cos(angle);
      }
    });
  }

  /// The tokens of the blocks that the engine chose, and those of the unfinished block.
  std::vector<int> attended(int position) const {
    const int ratio = meta_.get<std::vector<int>>("qwen4exp.attention.compress_ratios").at(layer_);
    const int complete = ratio == 0 ? 0 : (position + 1) / ratio * ratio;
    std::vector<int> tokens;
    for (const int block : seen_.blocks[position]) {
      for (int i = 0; block >= 0 && i < ratio && block * ratio < complete; ++i) tokens.push_back(block * ratio + i);
    }
    if (std::ssize(tokens) != std::min(complete, number("attention.indexer.top_k"))) {
      throw error(detail::message("layer ", layer_, " chose ", tokens.size(), " tokens at position ", position));
    }
    for (int t = complete; t <= position; ++t) tokens.push_back(t);
    return tokens;
  }

  table feed_forward(const std::string& kind, int expert, int width, const table& x) const {
    const auto part = [&](const std::string& name, const table& in, std::int64_t matrix, int rows) {
      return w_.times("ffn_" + name + "_" + kind + ".weight", in, matrix * rows, rows);
    };
    const bool joined = w_.has("ffn_gate_up_" + kind + ".weight");
    const table gate = joined ? part("gate_up", x, 2 * expert, width) : part("gate", x, expert, width);
    table hidden = joined ? part("gate_up", x, 2 * expert + 1, width) : part("up", x, expert, width);
    for (std::size_t i = 0; i < hidden.values.size(); ++i) hidden.values[i] *= gate.values[i] * sigmoid(gate.values[i]);
    return part("down", hidden, expert, x.width);
  }

  detail::cpu::worker_pool& pool_;
  const gguf::metadata& meta_;
  tensor_reader w_;
  int layer_;
  const recorded_layer& seen_;
  checked_rows rows_;
  float epsilon_ = meta_.get<float>("qwen4exp.attention.layer_norm_rms_epsilon");
};

}  // namespace moraine::test
