// Qwen3.5: Gated DeltaNet in most layers, and gated attention in the others.
#pragma once

#include "moraine/model/arch/architecture.hpp"

namespace moraine::detail::arch {

inline void read_qwen35(const keys& in, model_config& out) {
  read_delta(in, out);
  read_attention(in, out, {.gated = true, .head_norms = true});
  read_feed_forward(in, out, true);
}

inline constexpr tensor_alias qwen35_aliases[] = {
    {"ffn_norm.weight", "post_attention_norm.weight"},
    {"ssm_dt.bias", "ssm_dt"},  // Ollama's.
};

inline constexpr architecture qwen35{"qwen35", read_qwen35, qwen35_aliases};

}  // namespace moraine::detail::arch
