// Which rows of which checkpoint tensor make each GGUF tensor.
#pragma once

#include <functional>

#include "moraine/convert/detail/config.hpp"
#include "moraine/convert/detail/safetensors.hpp"

namespace moraine::detail::convert {

/// From a row of the GGUF tensor to the row of the checkpoint's. A vector has rows of one element.
using row_order = std::function<std::int64_t(std::int64_t)>;

struct recipe {
  gguf::tensor target;
  stored_tensor source;
  row_order source_row;

  std::int64_t row_length() const { return source.shape.size() == 1 ? 1 : target.shape[0]; }
  std::int64_t rows() const {
    return target.shape[0] / row_length() * target.shape[1] * target.shape[2] * target.shape[3];
  }
};

inline std::int64_t same_row(std::int64_t row) { return row; }

/// A checkpoint rotates dimension i of a head with i + size / 2, and GGUF rotates 2i with 2i + 1.
inline row_order interleave_halves(std::int64_t size) {
  return [size](std::int64_t row) { return row - row % size + row % size / 2 + row % 2 * (size / 2); };
}

/// Each expert has `rows` rows of gate (half 0), then as many of up (half 1).
inline row_order half_of_each_expert(std::int64_t rows, int half) {
  return [rows, half](std::int64_t row) { return (row / rows * 2 + half) * rows + row % rows; };
}

/// Collects the recipes of one file. Throws for a tensor that is missing, or of another shape.
class recipe_book {
 public:
  /// Matrices get `type`.
  recipe_book(safetensors& weights, format_id type) : weights_(weights), type_(type) {}

  std::vector<recipe> recipes() && { return std::move(recipes_); }

  void add(std::string to, stored_tensor source, const extents& shape, format_id format, row_order order) {
    if (format == format_id::q8_0 && shape.back() % group_size != 0) {
      source.fail<unsupported>("has rows of ", shape.back(), " weights, but q8_0 needs a multiple of ", group_size);
    }
    gguf::tensor target{.name = std::move(to), .format = format};
    std::ranges::reverse_copy(shape, target.shape.begin());
    recipes_.push_back({std::move(target), std::move(source), std::move(order)});
  }

  void add(std::string to, const std::string& from, const extents& shape, format_id format,
           row_order order = same_row) {
    add(std::move(to), weights_.take(from, shape), shape, format, std::move(order));
  }

  /// `shape` is (outputs, inputs).
  void add_linear(const std::string& to, const std::string& from, const extents& shape, bool bias,
                  const row_order& order = same_row) {
    add(to + ".weight", from + ".weight", shape, type_, order);
    if (bias) add(to + ".bias", from + ".bias", {shape[0]}, format_id::f32, order);
  }

  /// `root` begins the checkpoint's names, but for that of the output matrix.
  void add_language_model(const checkpoint_shape& model, const std::string& root) {
    add("token_embd.weight", root + "embed_tokens.weight", {model.vocabulary, model.width}, type_);
    for (std::int64_t layer = 0; layer < model.layers; ++layer) {
      const std::string to = message("blk.", layer, "."), from = message(root, "layers.", layer, ".");
      add(to + "attn_norm.weight", from + "input_layernorm.weight", {model.width}, format_id::f32);
      add_attention(model, to, from + "self_attn.");
      add(to + "ffn_norm.weight", from + "post_attention_layernorm.weight", {model.width}, format_id::f32);
      if (model.experts > 0) {
        add_experts(model, to, from + "block_sparse_moe.");
      } else {
        add_ffn(model, to, from + "mlp.");
      }
    }
    add("output_norm.weight", root + "norm.weight", {model.width}, format_id::f32);
    if (weights_.contains("lm_head.weight") || !model.may_tie_head) {
      add("output.weight", "lm_head.weight", {model.vocabulary, model.width}, type_);
    }
  }

 private:
  void add_attention(const checkpoint_shape& model, const std::string& to, const std::string& from) {
    const std::int64_t queries = model.heads * model.head_size, keys = model.kv_heads * model.head_size;
    const bool bias = model.attention_bias;
    add_linear(to + "attn_q", from + "q_proj", {queries, model.width}, bias, interleave_halves(model.head_size));
    add_linear(to + "attn_k", from + "k_proj", {keys, model.width}, bias, interleave_halves(model.head_size));
    add_linear(to + "attn_v", from + "v_proj", {keys, model.width}, bias);
    add_linear(to + "attn_output", from + "o_proj", {model.width, queries}, bias);
  }

  void add_ffn(const checkpoint_shape& model, const std::string& to, const std::string& from) {
    add_linear(to + "ffn_gate", from + "gate_proj", {model.ffn_width, model.width}, model.ffn_bias);
    add_linear(to + "ffn_up", from + "up_proj", {model.ffn_width, model.width}, model.ffn_bias);
    add_linear(to + "ffn_down", from + "down_proj", {model.width, model.ffn_width}, model.ffn_bias);
  }

  void add_experts(const checkpoint_shape& model, const std::string& to, const std::string& from) {
    const std::int64_t experts = model.experts, rows = model.ffn_width, width = model.width;
    add(to + "ffn_gate_inp.weight", from + "router.layer.weight", {experts, width}, format_id::f32);
    const stored_tensor fused = weights_.take(from + "input_linear.weight", {experts, 2 * rows, width});
    add(to + "ffn_gate_exps.weight", fused, {experts, rows, width}, type_, half_of_each_expert(rows, 0));
    add(to + "ffn_up_exps.weight", fused, {experts, rows, width}, type_, half_of_each_expert(rows, 1));
    add(to + "ffn_down_exps.weight", from + "output_linear.weight", {experts, width, rows}, type_);
  }

  safetensors& weights_;
  format_id type_;
  std::vector<recipe> recipes_;
};

}  // namespace moraine::detail::convert
