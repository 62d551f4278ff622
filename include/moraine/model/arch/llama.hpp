// Llama and its likes, such as SmolLM2; with experts, Mixtral.
#pragma once

#include "moraine/model/arch/architecture.hpp"

namespace moraine::detail::arch {

inline void read_llama(const keys& in, model_config& out) {
  read_attention(in, out, {.rope = {.adjacent = true}});
  read_feed_forward(in, out);
}

inline constexpr architecture llama{"llama", read_llama};

}  // namespace moraine::detail::arch
