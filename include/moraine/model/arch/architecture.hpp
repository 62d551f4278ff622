// What an architecture is, and the parts of a configuration that several read alike.
#pragma once

#include <cmath>

#include "moraine/model/arch/keys.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail::arch {

struct architecture {
  std::string_view name;  ///< The file's `general.architecture`.
  /// Gets the number of layers, the width, the context and epsilon, and fills in the rest.
  void (*read)(const keys& in, model_config& out);
  std::span<const tensor_alias> aliases{};
};

/// Gives every attention layer its sizes. `style` has what the architecture decides and no key says.
inline void read_attention(const keys& in, model_config& out, attention_config style) {
  attention_config& a = style;
  a.heads = in.count("attention.head_count", 1024);
  a.kv_heads = in.has("attention.head_count_kv") ? in.count("attention.head_count_kv", 1024) : a.heads;
  if (a.heads % a.kv_heads != 0) in.reject("attention.head_count_kv", "does not divide the head count");
  a.head_size = in.count("attention.key_length", op::max_head_size, out.width / a.heads);
  if (a.head_size == 0 || a.head_size > op::max_head_size || a.head_size % 16 != 0) {
    in.refuse("attention.key_length", message("is ", a.head_size, ", not a multiple of 16 up to 256"));
  }
  if (in.get("attention.value_length", a.head_size) != a.head_size) {
    in.refuse("attention.value_length", "differs from the key length");
  }
  a.scale = in.positive("attention.scale", 1 / std::sqrt(static_cast<float>(a.head_size)));

  const int rotated = in.count("rope.dimension_count", op::max_head_size, a.head_size);
  if (rotated % 2 != 0 || rotated > a.head_size) in.reject("rope.dimension_count", "does not fit a head");
  a.rope = {.pairs = rotated / 2, .adjacent = a.rope.adjacent, .base = in.positive("rope.freq_base", 10000)};
  const auto scaling = in.get<std::string>("rope.scaling.type", "linear");
  if (scaling != "none" && scaling != "linear" && scaling != "yarn") in.refuse("rope.scaling.type", "is " + scaling);
  if (scaling != "none") a.rope.factor = in.positive("rope.scaling.factor", 1);
  if (scaling == "yarn") {
    a.rope.yarn_length = in.count("rope.scaling.original_context_length", 1 << 30, out.trained_context);
  }
  for (layer_config& layer : out.layers) {
    if (!layer.recurrent()) layer.attention = a;
  }
}

/// Makes some layers recurrent, so it comes before `read_attention`.
inline void read_delta(const keys& in, model_config& out) {
  const int layers = out.layer_count();
  const auto mixer = [](bool recurrent) { return recurrent ? mixer_kind::delta_net : mixer_kind::attention; };
  if (in.has("attention.recurrent_layers")) {
    const auto flags = in.list<bool>("attention.recurrent_layers", layers);
    for (int l = 0; l < layers; ++l) out.layers[l].mixer = mixer(flags[l]);
  } else {
    const int interval = in.count("full_attention_interval", 1024, 4);
    for (int l = 0; l < layers; ++l) out.layers[l].mixer = mixer((l + 1) % interval != 0);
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
    for (layer_config& layer : out.layers) layer.dense_width = in.count("feed_forward_length", keys::widest);
    return;
  }
  out.experts_used = in.count("expert_used_count", op::max_experts_used);
  if (out.experts_used > out.experts) in.reject("expert_used_count", "exceeds the expert count");
  const bool own_key = in.has("expert_feed_forward_length");
  out.expert_width = in.count(own_key ? "expert_feed_forward_length" : "feed_forward_length", keys::widest);
  for (layer_config& layer : out.layers) {
    layer.dense_width = in.count("expert_shared_feed_forward_length", keys::widest, 0);
    layer.gated_shared = gated_shared && layer.dense_width > 0;
  }
}

}  // namespace moraine::detail::arch
