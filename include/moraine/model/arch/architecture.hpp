// What an architecture is, and the parts of a configuration that several read alike.
#pragma once

#include <cmath>

#include "moraine/core/quote.hpp"
#include "moraine/model/arch/keys.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail::arch {

struct architecture {
  std::string_view name;  ///< The file's `general.architecture`.
  /// Gets the number of layers, the width, the context and epsilon, and fills in the rest.
  /// Keys that it does not read are judged by other_keys.hpp.
  void (*read)(const keys& in, model_config& out);
  std::span<const tensor_alias> aliases{};
};

/// A sliding layer takes the key that ends in `_swa`, if there is one.
inline std::string key_for(const keys& in, const attention_config& a, const std::string& key) {
  return a.slides && in.has(key + "_swa") ? key + "_swa" : key;
}

/// Completes `a.rope`, in which the architecture has set what no key says, or what holds if none does.
inline rope_config read_rope(const keys& in, const attention_config& a, int context) {
  rope_config rope = a.rope;
  const std::string size_key = key_for(in, a, "rope.dimension_count");
  const int rotated = in.count(size_key, op::max_attention_size, a.head_size);
  if (rotated % 2 != 0 || rotated > a.head_size) in.reject(size_key, "does not fit a head");
  rope.pairs = rotated / 2;
  rope.base = in.positive(rope.local ? "rope.freq_base_swa" : key_for(in, a, "rope.freq_base"), 10000);
  if (rope.local) return rope;
  rope.gain = in.positive("rope.scaling.attn_factor", 1);
  rope.fast_turns = in.positive("rope.scaling.yarn_beta_fast", 32);
  rope.slow_turns = in.positive("rope.scaling.yarn_beta_slow", 1);
  rope.whole_pairs = in.number("rope.scaling.yarn_truncate", rope.whole_pairs ? 1 : 0) != 0;

  const std::string scaling = in.text("rope.scaling.type", a.rope.yarn_length > 0 ? "yarn" : "linear");
  if (scaling != "none" && scaling != "linear" && scaling != "yarn")
    in.refuse("rope.scaling.type", "is " + quote(scaling));
  rope.factor =
      scaling == "none" ? 1 : in.positive("rope.scaling.factor", in.positive("rope.scale_linear", a.rope.factor));
  rope.yarn_length = 0;
  if (scaling != "yarn") return rope;
  rope.yarn_length =
      in.count("rope.scaling.original_context_length", 1 << 30, a.rope.yarn_length > 0 ? a.rope.yarn_length : context);
  if (in.number("rope.scaling.yarn_attn_factor", 0) > 0) {
    // The converter stores two fields here. One replaces YaRN's magnitude. The other multiplies it, and is published
    // only as its inverse, to switch it off.
    const double given = in.number("rope.scaling.yarn_attn_factor"), usual = yarn_magnitude(rope.factor);
    rope.gain *= (std::abs(given * usual - 1) < 1e-4 ? 1 : given) / usual;
  }
  return rope;
}

/// Gives every attention layer its sizes. `style_of(layer)` has what the architecture decides and no key says.
template <std::invocable<int> Style>
void read_attention(const keys& in, model_config& out, Style style_of) {
  const std::string heads_key = "attention.head_count";
  const std::string kv_key = in.has("attention.head_count_kv") ? "attention.head_count_kv" : heads_key;
  const auto heads = in.per_layer(heads_key, out.layer_count()), kv_heads = in.per_layer(kv_key, out.layer_count());
  int implied_size = 0;
  for (int l = 0; l < out.layer_count(); ++l) {
    if (out.layers[l].recurrent()) continue;
    attention_config& a = out.layers[l].attention = style_of(l);
    a.heads = in.as_count(heads_key, heads[l], 1024);
    a.kv_heads = in.as_count(kv_key, kv_heads[l], 1024);
    if (a.heads % a.kv_heads != 0) in.reject(kv_key, "does not divide the head count");
    if (implied_size == 0) implied_size = out.width / a.heads;
    const std::string of_keys = key_for(in, a, "attention.key_length");
    const std::string of_values = key_for(in, a, "attention.value_length");
    a.head_size = in.count(of_keys, op::max_attention_size, implied_size);
    if (a.head_size == 0 || a.head_size > op::max_attention_size || a.head_size % 16 != 0)
      in.refuse(of_keys, message("is ", a.head_size, ", not a multiple of 16 up to ", op::max_attention_size));
    if (in.count(of_values, keys::widest, a.head_size) != a.head_size)
      in.refuse(of_values, "differs from the key length");
    a.scale = in.positive("attention.scale", a.scale > 0 ? a.scale : 1 / std::sqrt(static_cast<float>(a.head_size)));
    a.rope = read_rope(in, a, out.trained_context);
  }
}

inline void read_attention(const keys& in, model_config& out, const attention_config& style) {
  read_attention(in, out, [&](int /*layer*/) { return style; });
}

/// Returns which layers slide. Unless the file says otherwise, all do but the last of each `period`.
inline std::vector<bool> read_window(const keys& in, model_config& out, int period) {
  out.window = in.count("attention.sliding_window", keys::widest);
  const std::string key = "attention.sliding_window_pattern";
  std::vector<bool> slides(out.layer_count());
  if (in.file().meta().is_array(in.prefix() + key)) {
    std::copy_n(in.per_layer(key, out.layer_count()).begin(), slides.size(), slides.begin());
    return slides;
  }
  if (in.has(key)) period = in.count(key, 1024);
  for (int l = 0; l < out.layer_count(); ++l) slides[l] = (l + 1) % period != 0;
  return slides;
}

/// Makes some layers recurrent, so it comes before `read_attention`.
inline void read_delta(const keys& in, model_config& out) {
  const int layers = out.layer_count();
  const auto recurrent_where = [&](const auto& holds) {
    for (int l = 0; l < layers; ++l) out.layers[l].mixer = holds(l) ? mixer_kind::delta_net : mixer_kind::attention;
  };
  const auto kv_heads = in.has("attention.head_count_kv") ? in.per_layer("attention.head_count_kv", layers)
                                                          : std::vector<double>(layers, 1);
  if (in.has("attention.recurrent_layers")) {
    const auto flags = in.per_layer("attention.recurrent_layers", layers);
    recurrent_where([&](int l) { return flags[l] != 0; });
  } else if (const auto [fewest, most] = std::ranges::minmax(kv_heads);
             fewest == 0 && most > 0) {  // As Ollama says it.
    recurrent_where([&](int l) { return kv_heads[l] == 0; });
  } else {
    const int interval = in.count("full_attention_interval", 1024, 4);
    recurrent_where([&](int l) { return (l + 1) % interval != 0; });
  }
  out.delta = {in.count("ssm.group_count", 1024), in.count("ssm.time_step_rank", 1024),
               in.count("ssm.state_size", op::max_head_size)};
  if (out.delta.size % group_size != 0) in.refuse("ssm.state_size", "is not a multiple of 32");
  out.delta_taps = in.count("ssm.conv_kernel", 16);
}

inline void read_dense_widths(const keys& in, model_config& out) {
  const auto widths = in.per_layer("feed_forward_length", out.layer_count());
  for (int l = 0; l < out.layer_count(); ++l)
    out.layers[l].dense_width = in.as_count("feed_forward_length", widths[l], keys::widest);
}

/// Routed experts if the file counts any, and otherwise a dense FFN.
inline void read_feed_forward(const keys& in, model_config& out, bool gated_shared = false) {
  out.experts = in.count("expert_count", op::max_experts, 0);
  if (out.experts == 0) return read_dense_widths(in, out);
  out.experts_used = in.count("expert_used_count", op::max_experts_used);
  if (out.experts_used > out.experts) in.reject("expert_used_count", "exceeds the expert count");

  // Without these keys, each architecture derives the widths in its own way. The tensors show the result.
  const auto width_of = [&](const std::string& key, const char* tensor) {
    const auto* found = in.file().find(tensor);
    const double stored = found ? static_cast<double>(found->shape[0]) : 0;
    const double width = in.number(key, 0) == 0 ? stored : in.number(key);
    return width == 0 ? 0 : in.as_count(key, width, keys::widest);
  };
  out.expert_width = width_of("expert_feed_forward_length", "blk.0.ffn_down_exps.weight");
  if (out.expert_width == 0) in.reject("expert_feed_forward_length", "is missing, as is blk.0.ffn_down_exps.weight");
  const int shared_width = width_of("expert_shared_feed_forward_length", "blk.0.ffn_down_shexp.weight");
  for (layer_config& layer : out.layers) {
    layer.dense_width = shared_width;
    layer.gated_shared = gated_shared && shared_width > 0;
  }
}

}  // namespace moraine::detail::arch
