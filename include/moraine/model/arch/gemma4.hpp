// Gemma 4, dense or with experts: a norm on both sides of each block, and sliding layers between wider global ones.
#pragma once

#include "moraine/model/arch/architecture.hpp"

namespace moraine::detail::arch {

inline void refuse_small_gemmas(const keys& in) {
  const std::string which = "as in Gemma 4 E2B and E4B, which Moraine does not run";
  if (in.number("embedding_length_per_layer_input", 0) != 0 || in.file().find("per_layer_token_embd.weight"))
    in.refuse("embedding_length_per_layer_input", "gives each layer an embedding, " + which);
  if (in.number("attention.shared_kv_layers", 0) != 0)
    in.refuse("attention.shared_kv_layers", "has layers share their KV, " + which);
}

inline void read_gemma4(const keys& in, model_config& out) {
  refuse_small_gemmas(in);
  out.post_norms = true;
  out.embedding_scale = std::sqrt(static_cast<float>(out.width));
  out.logit_cap = in.positive("final_logit_softcapping", 0);

  const auto slides = read_window(in, out, 6);
  const auto has = [&](int layer, const char* name) { return in.file().find(message("blk.", layer, name)) != nullptr; };
  read_attention(in, out, [&](int l) {
    if (!slides[l] && !in.file().find("rope_freqs.weight"))
      in.reject("attention.sliding_window_pattern", "has global layers, but their tensor rope_freqs.weight is missing");
    return attention_config{.scale = 1,
                            .head_norms = true,
                            .value_norm = true,
                            .keys_as_values = !slides[l] && !has(l, ".attn_v.weight") && !has(l, ".attn_qkv.weight"),
                            .slides = slides[l],
                            .rope = {.local = slides[l]}};
  });

  read_feed_forward(in, out);
  read_dense_widths(in, out);
  const std::string gelu = "gelu_pytorch_tanh";
  if (const std::string named = in.text("hidden_activation", gelu); named != gelu)
    in.refuse("hidden_activation", "is " + quote(named));
  for (layer_config& layer : out.layers) layer.form.kind = activation::curve::gelu;
}

inline constexpr architecture gemma4{"gemma4", read_gemma4};

}  // namespace moraine::detail::arch
