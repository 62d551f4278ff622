// What lies between the blocks, in plain F32: the residual, its n-gram term, and the logits.
#pragma once

#include "moraine/check/reference_parts.hpp"
#include "moraine/gguf/detail/scales.hpp"
#include "moraine/memory/table_reader.hpp"
#include "moraine/model/inputs.hpp"

namespace moraine::detail::reference {

/// It is made of the blocks' outputs as the engine showed them, so a block's error is not charged to what follows.
class residual {
 public:
  /// The first position that it follows, and from which the engine must have shown all.
  static int start_for(const model_config& c, checked_rows rows) {
    return std::max(0, rows.first - (c.has_ngrams() ? c.ngrams.history() : 0));
  }

  residual(const gguf::model& file, const model_config& c, std::span<const token> tokens, checked_rows rows)
      : c_(c), tokens_(tokens), rows_(rows), start_(start_for(c, rows)), x_{rows.end - start_, c.streams * c.width} {
    const gguf::tensor& embedding = *file.find("token_embd.weight");
    const float scale = c.embedding_scale * read_scale(file, embedding);
    std::vector<std::byte> stored(embedding.bytes / c.vocabulary);
    std::vector<float> row(c.width);
    for (int t = 0; t < x_.rows; ++t) {
      file.read(embedding, tokens[start_ + t] * stored.size(), stored);
      decode(embedding.format, stored.data(), row);
      for (int s = 0; s < c.streams; ++s) add_scaled(stream(x_, t, s), scale, row.data(), c.width);
    }
  }

  // These three are called in turn for each layer, and return the checked rows.

  table mixer_input(const layer& at_hand) {
    if (at_hand.own().ngrams) add_ngrams(at_hand);
    return read(at_hand, at_hand.weights, "hc_attn", "attn_norm");
  }

  table ffn_input(const layer& at_hand) {
    add(at_hand, probed::mixer_out, "post_attention_norm.weight");
    return read(at_hand, at_hand.weights, "hc_ffn", c_.post_norms && c_.experts > 0 ? "pre_ffw_norm_2" : "ffn_norm");
  }

  void end_layer(const layer& at_hand) {
    add(at_hand, probed::ffn_out, "post_ffw_norm.weight");
    if (!at_hand.weights.has("layer_output_scale.weight")) return;
    const float scale = at_hand.weights.floats("layer_output_scale.weight")[0];
    for (float& each : x_.values) each *= scale;
  }

  /// After the last layer.
  table logits(const layer& last) {
    const tensor_reader whole(last.file, "", c_.aliases, last.pool);
    table y = whole.times(whole.has("output.weight") ? "output" : "token_embd",
                          read(last, whole, "output_hc", "output_norm"));
    for (float& each : y.values) {
      each *= c_.logit_scale;
      if (c_.logit_cap > 0) each = c_.logit_cap * std::tanh(each / c_.logit_cap);
    }
    return y;
  }

 private:
  float* stream(table& x, int row, int index) const { return x[row] + at(index, c_.width); }

  /// Each stream by itself.
  table normalized(const layer& at_hand, table x, const std::vector<float>& gain) const {
    for (int t = 0; t < x.rows; ++t) {
      for (int s = 0; s < c_.streams; ++s) at_hand.shorten(stream(x, t, s), c_.width, c_.width);
      for (int i = 0; i < x.width; ++i) x[t][i] *= gain[i];
    }
    return x;
  }

  table checked(const table& all) const {
    const float* first = all[rows_.first - start_];
    return {rows_.count(), all.width, {first, first + at(rows_.count(), all.width)}};
  }

  table read(const layer& at_hand, const tensor_reader& w, const std::string& hyper, const std::string& plain) {
    if (c_.stream_rank == 0) return checked(normalized(at_hand, x_, w.floats(plain + ".weight")));
    const table x = normalized(at_hand, x_, w.floats(hyper + "_norm.weight"));
    const std::string joined = hyper + "_down_inject";
    if (w.has(hyper + "_inject.weight") || w.has(joined + ".weight"))
      gates_ = w.times(hyper + "_inject", x, {joined, c_.stream_rank, c_.streams});
    table narrow = w.times(hyper + "_down", x, {joined, 0, c_.stream_rank});
    for (float& each : narrow.values) each = silu(each / c_.streams);
    const table gate = w.times(hyper + "_up", narrow);
    table out{x.rows, c_.width};
    for (int t = 0; t < x.rows; ++t) {
      for (int i = 0; i < x.width; ++i) out[t][i % c_.width] += sigmoid(gate[t][i]) * x[t][i] / c_.streams;
    }
    return checked(out);
  }

  void add(const layer& at_hand, probed what, const std::string& post_norm) {
    table out = at_hand.shown(what, start_);
    if (c_.post_norms) out = normalized(at_hand, out, at_hand.weights.floats(post_norm));
    for (int t = 0; t < x_.rows; ++t) {
      for (int s = 0; s < c_.streams; ++s) {
        const float weight = c_.stream_rank > 0 ? 2 * sigmoid(gates_[t][s] / c_.streams) : 1;
        add_scaled(stream(x_, t, s), weight * c_.residual_scale, out[t], c_.width);
      }
    }
  }

  table table_rows(const layer& at_hand) const {
    const int heads = c_.ngrams.heads();
    std::vector<std::uint64_t> numbers(at(x_.rows, heads));
    ngram_window window(c_.ngrams.reset);
    for (const token each : tokens_.first(start_)) window.pass(each);
    for (int t = 0; t < x_.rows; ++t)
      window.advance(c_.ngrams, tokens_[start_ + t], std::span(numbers).subspan(at(t, heads), heads));
    table rows{x_.rows, c_.ngrams.width()};
    table_reader(at_hand.file, *at_hand.file.find("per_layer_token_embd.weight"), 0).read(numbers, rows.values.data());
    return rows;
  }

  /// The convolution lacks the history of the rows before the checked ones, and no other row depends on those.
  void add_ngrams(const layer& at_hand) {
    const tensor_reader& w = at_hand.weights;
    const table rows = table_rows(at_hand), value = w.times("ple_value", rows);
    table key = normalized(at_hand, w.times("ple_key", rows), w.floats("ple_norm_key.weight"));
    table query = normalized(at_hand, x_, w.floats("ple_norm_query.weight")), gated{x_.rows, x_.width};
    for (int t = 0; t < x_.rows; ++t) {
      for (int s = 0; s < c_.streams; ++s) {
        const float* own = stream(key, t, s);
        const float d = std::transform_reduce(own, own + c_.width, stream(query, t, s), 0.0F) / std::sqrt(c_.width);
        const float gate = sigmoid(std::copysign(std::sqrt(std::max(std::abs(d), 1e-6F)), d));
        add_scaled(stream(gated, t, s), gate, value[t], c_.width);
      }
    }
    const table normed = normalized(at_hand, gated, w.floats("ple_norm_conv.weight"));
    const auto taps = w.floats("ple_conv1d.weight");
    for (int t = 0; t < x_.rows; ++t) {
      for (int i = 0; i < x_.width; ++i) {
        float sum = 0;
        for (int back = 0; back < c_.ngrams.taps && back * c_.ngrams.order <= t; ++back)
          sum += taps[at(i + 1, c_.ngrams.taps) - 1 - back] * normed[t - back * c_.ngrams.order][i];
        x_[t][i] += gated[t][i] + silu(sum);
      }
    }
  }

  static float silu(float x) { return x * sigmoid(x); }

  const model_config& c_;
  std::span<const token> tokens_;
  checked_rows rows_;
  int start_;
  table x_;        ///< (rows from `start_`, streams * width)
  table gates_{};  ///< For the output of the block that read last.
};

}  // namespace moraine::detail::reference
