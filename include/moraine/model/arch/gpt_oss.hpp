// gpt-oss: attention with sinks, which slides in every other layer, and experts with a clamped activation.
#pragma once

#include "moraine/model/arch/architecture.hpp"

namespace moraine::detail::arch {

inline void read_gpt_oss(const keys& in, model_config& out) {
  const auto slides = read_window(in, out, 2);
  read_attention(in, out, [&](int layer) {
    return attention_config{
        .sinks = true, .slides = slides[layer], .rope = {.factor = 32, .yarn_length = 4096, .whole_pairs = false}};
  });
  read_feed_forward(in, out);
  for (layer_config& layer : out.layers) layer.form.kind = activation::curve::clamped;
}

/// The checkpoints have the rows of gate and up in turn, and no key says whether a joined tensor still does.
inline void read_ollamas_gpt_oss(const keys& in, model_config& out) {
  if (in.file().find("blk.0.ffn_gate_up_exps.weight"))
    in.refuse("expert_count", "counts experts whose ffn_gate_up_exps has its rows in an unknown order");
  read_gpt_oss(in, out);
}

inline constexpr tensor_alias gpt_oss_aliases[] = {
    {"ffn_norm.weight", "post_attention_norm.weight"},
    // Ollama's.
    {"attn_output.weight", "attn_out.weight"},
    {"attn_output.bias", "attn_out.bias"},
    {"attn_sinks.weight", "attn_sinks"},
};

inline constexpr architecture gpt_oss{"gpt-oss", read_gpt_oss, gpt_oss_aliases};
inline constexpr architecture gptoss{"gptoss", read_ollamas_gpt_oss, gpt_oss_aliases};

}  // namespace moraine::detail::arch
