// An architecture as data: which shared blocks a model uses, and their sizes.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "moraine/core/ops.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

struct rope_config {
  int pairs = 0;
  bool adjacent = false;
  double base = 10000;
  double factor = 1;    ///< How far positions are stretched.
  int yarn_length = 0;  ///< The length before YaRN; 0 stretches all pairs alike.
  /// YaRN leaves the pairs that make `fast_turns` in that length, stretches those that make `slow_turns`, and blends.
  double fast_turns = 32, slow_turns = 1;
  bool whole_pairs = true;  ///< The blend begins and ends at a whole pair.
  double gain = 1;          ///< Of the sines and cosines, besides YaRN's own.
  bool local = false;       ///< It only meets short distances, so nothing stretches it: no key, flag or `rope_freqs`.

  bool operator==(const rope_config&) const = default;
};

struct attention_config {
  int heads = 0, kv_heads = 0, head_size = 0;
  float scale = 0;
  bool gated = false;           ///< Each query head is followed by a gate for that head's output.
  bool head_norms = false;      ///< Of queries and keys.
  bool value_norm = false;      ///< Without a gain.
  bool keys_as_values = false;  ///< One matrix makes both, which part before their norms.
  bool sinks = false;
  bool slides = false;  ///< It sees only the model's `window`.
  rope_config rope{};
  int block_shift = -1;  ///< Sparse attention selects blocks of 2^this tokens. -1: dense.
};

/// What carries information from token to token.
enum class mixer_kind { attention, delta_net };

struct layer_config {
  mixer_kind mixer = mixer_kind::attention;
  attention_config attention;  ///< Empty for another mixer.
  int dense_width = 0;         ///< Of the dense FFN, or of the shared expert; 0 for none.
  bool gated_shared = false;
  activation form{};  ///< Of all its feed-forward networks.
  bool ngrams = false;
  bool drafts = false;  ///< The draft head, which is the last layer if it is loaded. The model's own pass skips it.

  bool recurrent() const { return mixer == mixer_kind::delta_net; }
  bool sparse() const { return attention.block_shift >= 0; }
};

/// What some files call a layer's tensor, if not by the name that `bind_weights` knows. Both lack `blk.N.`.
struct tensor_alias {
  std::string_view usual, own;
};

inline const gguf::tensor* find_tensor(const gguf::model& file, std::span<const tensor_alias> aliases,
                                       const std::string& prefix, const std::string& name) {
  for (const auto [usual, own] : aliases) {
    if (const auto* found = usual == name ? file.find(prefix + std::string(own)) : nullptr) return found;
  }
  return file.find(prefix + name);
}

struct ngram_config {
  int order = 0;  ///< The longest n-gram; 0 if the model has none.
  int heads_per_order = 0;
  int row_width = 0;
  int taps = 0;
  token reset = 0;
  std::vector<std::uint64_t> multipliers, head_rows, head_offsets;

  int heads() const { return order == 0 ? 0 : (order - 1) * heads_per_order; }
  int width() const { return heads() * row_width; }
  int history() const { return (taps - 1) * order; }
};

struct model_config {
  std::string architecture;
  std::span<const tensor_alias> aliases;
  std::vector<layer_config> layers;
  int first_layer = 0;   ///< Of the file's layers. A stage has only some of them.
  bool has_head = true;  ///< Otherwise the residual goes on to the next stage.
  int draft_layers = 0;  ///< Blocks of the file that belong to a draft head.
  int vocabulary = 0;
  int trained_context = 0;
  int width = 0;
  float epsilon = 0;
  float embedding_scale = 1, residual_scale = 1, logit_scale = 1;
  float logit_cap = 0;  ///< Unless 0, as in `op::soft_cap`.
  /// Each block's output has a norm. Routed experts then have no shared one, but a dense FFN beside them, and those two
  /// and the router each read the residual with a gain of their own.
  bool post_norms = false;
  int window = 0;  ///< The tokens that a sliding layer sees, its own included.

  int streams = 1;
  int stream_rank = 0;  ///< Of the hyper-connections; 0 for a plain residual.

  int index_heads = 0, index_size = 0, index_tokens = 0;

  op::delta_shape delta{};
  int delta_taps = 0;
  bool delta_silu_gate = true;

  int experts = 0, experts_used = 0, expert_width = 0;

  ngram_config ngrams;

  std::vector<std::string> unknown_keys;  ///< Of other programs. Nothing suggests that they bear on the result.

  int layer_count() const { return static_cast<int>(layers.size()); }
  bool has_draft_head() const { return layers.back().drafts; }
  int main_layers() const { return layer_count() - (has_draft_head() ? 1 : 0); }
  int all_experts() const { return layer_count() * experts; }
  bool has_ngrams() const { return std::ranges::any_of(layers, &layer_config::ngrams); }

  /// Floats of a row that enters, and of one that leaves.
  int input_width() const { return first_layer == 0 ? width : streams * width; }
  int output_width() const { return has_head ? logit_view::stored(vocabulary) : streams * width; }

  /// The draft head goes with the last of the main layers.
  model_config slice(int first, int count) const {
    model_config part = *this;
    part.has_head = first + count == main_layers();
    part.layers.assign(layers.begin() + first, part.has_head ? layers.end() : layers.begin() + first + count);
    part.first_layer = first;
    return part;
  }
};

/// Throws `unsupported` for an architecture or size that we do not run, and `damaged_file` for nonsense.
model_config read_config(const gguf::model& file, std::optional<double> yarn_factor = {});

/// The same model with its draft head as one more layer, if `file` has the tensors of one.
std::optional<model_config> with_draft_head(model_config config, const gguf::model& file);

/// The angle per position of each pair. `divisors` is the file's `rope_freqs`, or empty.
std::vector<float> rope_frequencies(const rope_config& rope, std::span<const float> divisors);
double yarn_magnitude(double factor);
float rope_magnitude(const rope_config& rope);

}  // namespace moraine::detail
