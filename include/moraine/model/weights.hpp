// The weights of a model, bound to addresses and layouts from the file's header alone.
#pragma once

#include <vector>

#include "moraine/core/arena.hpp"
#include "moraine/core/backend.hpp"
#include "moraine/memory/expert_layout.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail {

/// A matrix with its optional bias. One that the model lacks has no rows.
struct projection {
  matrix_view matrix;
  const float* bias = nullptr;

  explicit operator bool() const { return matrix.rows > 0; }
};

/// How a block reads the residual: a norm, and with hyper-connections the gates on both sides of the block.
struct read_weights {
  const float* gain = nullptr;
  projection down, up, inject;
};

struct attention_weights {
  projection query, key, value, output, index_query, index_key;
  const float *query_gain = nullptr, *key_gain = nullptr, *index_query_gain = nullptr, *index_key_gain = nullptr;
  op::rotary turn{};
  const float* sinks = nullptr;
};

struct delta_weights {
  projection qkv, gate, alpha, beta, output;
  const float *conv = nullptr, *decay_rate = nullptr, *alpha_bias = nullptr, *gain = nullptr;
};

/// A dense FFN, or a shared expert.
struct mlp_weights {
  projection gate, up, down;
  activation form{};
};

/// What `model_config::post_norms` adds to a layer.
struct post_norm_weights {
  const float *mixer_gain = nullptr, *ffn_gain = nullptr;
  const float* scale = nullptr;  ///< Of the residual after the layer; may be null.
  // Only with routed experts, whose input `ffn_read` makes.
  mlp_weights dense;
  const float *dense_read = nullptr, *router_read = nullptr, *dense_gain = nullptr, *routed_gain = nullptr;
};

struct ngram_weights {
  projection key, value;
  const float *key_gain = nullptr, *query_gain = nullptr, *conv_gain = nullptr, *conv = nullptr;
};

struct layer_weights {
  ngram_weights ngrams;
  read_weights mixer_read, ffn_read;
  attention_weights attention;
  delta_weights delta;
  mlp_weights mlp;
  projection router, shared_gate;
  post_norm_weights post;
};

/// What a draft head has besides its layer. It shares the model's embedding and output matrix.
struct draft_weights {
  const float *embedding_gain = nullptr, *hidden_gain = nullptr;
  projection embedding, hidden;
  read_weights output_read;
};

/// One of `count` equal stretches of each row.
struct row_part {
  int index = 0, count = 1;
};

/// What to load: some rows of a tensor as a matrix in `layout`, or all of it decoded to floats.
struct tensor_load {
  const gguf::tensor* tensor;
  std::byte* address;
  layout_id layout;
  bool as_floats;
  int first_row = 0, rows = 0;
  row_part part{};
};

struct rope_table {
  rope_config config;
  float* frequencies;  ///< (pairs)
};

/// The factors of an `input_rotation`. Matrices whose rows have one length share them.
struct rotation_table {
  std::shared_ptr<const std::vector<float>> values;
  float* address;
};

struct model_weights {
  std::vector<layer_weights> layers;
  std::vector<expert_layout> experts;  ///< One for each layer, or none.
  read_weights output_read;
  projection output;
  draft_weights draft;
  std::vector<rope_table> ropes;  ///< Layers that turn alike share one.
  std::vector<rotation_table> rotations;

  std::vector<tensor_load> loads;
  // The host reads these itself.
  const gguf::tensor *embedding = nullptr, *ngram_table = nullptr, *rope_divisors = nullptr;
  std::vector<std::uint64_t> layer_bytes;  ///< Of each layer's dense weights.
};

/// Takes room for the dense weights from `memory`, and reads nothing. Checks every tensor's shape and format, and
/// for a whole model refuses a file with a tensor that would go unused.
model_weights bind_weights(const gguf::model& file, const model_config& config, target processor, arena& memory);

/// The same checks alone, which a model passes without its n-gram table. The addresses lead nowhere.
model_weights check_weights(const gguf::model& file, const model_config& config);

/// The same checks for the draft head of `config` alone, in a file that may have nothing else.
void check_draft_weights(const gguf::model& file, const model_config& config);

}  // namespace moraine::detail
