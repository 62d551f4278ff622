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

/// Completes `rope`, in which the architecture has set what no key says.
inline rope_config read_rope(const keys& in, rope_config rope, int head_size, int context) {
  const int rotated = in.count("rope.dimension_count", op::max_head_size, head_size);
  if (rotated % 2 != 0 || rotated > head_size) in.reject("rope.dimension_count", "does not fit a head");
  rope.pairs = rotated / 2;
  rope.base = in.positive("rope.freq_base", 10000);
  rope.gain = in.positive("rope.scaling.attn_factor", 1);
  rope.fast_turns = in.positive("rope.scaling.yarn_beta_fast", 32);
  rope.slow_turns = in.positive("rope.scaling.yarn_beta_slow", 1);
  rope.whole_pairs = in.number("rope.scaling.yarn_truncate", rope.whole_pairs ? 1 : 0) != 0;

  const std::string scaling = in.text("rope.scaling.type", "linear");
  if (scaling != "none" && scaling != "linear" && scaling != "yarn")
    in.refuse("rope.scaling.type", "is " + quote(scaling));
  if (scaling != "none") rope.factor = in.positive("rope.scaling.factor", in.positive("rope.scale_linear", 1));
  if (scaling != "yarn") return rope;
  rope.yarn_length = in.count("rope.scaling.original_context_length", 1 << 30, context);
  if (in.number("rope.scaling.yarn_attn_factor", 0) > 0) {
    // The converter stores two fields here. One replaces YaRN's magnitude. The other multiplies it, and is published
    // only as its inverse, to switch it off.
    const double given = in.number("rope.scaling.yarn_attn_factor"), usual = yarn_magnitude(rope.factor);
    rope.gain *= (std::abs(given * usual - 1) < 1e-4 ? 1 : given) / usual;
  }
  return rope;
}

/// Gives every attention layer its sizes. `style` has what the architecture decides and no key says.
inline void read_attention(const keys& in, model_config& out, const attention_config& style) {
  const std::string heads_key = "attention.head_count";
  const std::string kv_key = in.has("attention.head_count_kv") ? "attention.head_count_kv" : heads_key;
  const auto heads = in.per_layer(heads_key, out.layer_count()), kv_heads = in.per_layer(kv_key, out.layer_count());
  int implied_size = 0;
  for (int l = 0; l < out.layer_count(); ++l) {
    if (out.layers[l].recurrent()) continue;
    attention_config& a = out.layers[l].attention = style;
    a.heads = in.as_count(heads_key, heads[l], 1024);
    a.kv_heads = in.as_count(kv_key, kv_heads[l], 1024);
    if (a.heads % a.kv_heads != 0) in.reject(kv_key, "does not divide the head count");
    if (implied_size == 0) implied_size = out.width / a.heads;
    a.head_size = in.count("attention.key_length", op::max_head_size, implied_size);
    if (a.head_size == 0 || a.head_size > op::max_head_size || a.head_size % 16 != 0) {
      in.refuse("attention.key_length", message("is ", a.head_size, ", not a multiple of 16 up to 256"));
    }
    if (in.count("attention.value_length", keys::widest, a.head_size) != a.head_size) {
      in.refuse("attention.value_length", "differs from the key length");
    }
    a.scale = in.positive("attention.scale", 1 / std::sqrt(static_cast<float>(a.head_size)));
    a.rope = read_rope(in, style.rope, a.head_size, out.trained_context);
  }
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

/// Routed experts if the file counts any, and otherwise a dense FFN.
inline void read_feed_forward(const keys& in, model_config& out, bool gated_shared = false) {
  out.experts = in.count("expert_count", op::max_experts, 0);
  if (out.experts == 0) {
    const auto widths = in.per_layer("feed_forward_length", out.layer_count());
    for (int l = 0; l < out.layer_count(); ++l)
      out.layers[l].dense_width = in.as_count("feed_forward_length", widths[l], keys::widest);
    return;
  }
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
