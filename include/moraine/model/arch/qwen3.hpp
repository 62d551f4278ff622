// Qwen3: a norm on each head of queries and keys.
#pragma once

#include "moraine/model/arch/architecture.hpp"

namespace moraine::detail::arch {

inline void read_qwen3(const keys& in, model_config& out) {
  read_attention(in, out, {.head_norms = true});
  read_feed_forward(in, out);
}

inline constexpr architecture qwen3{"qwen3", read_qwen3};

}  // namespace moraine::detail::arch
