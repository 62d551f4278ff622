// Granite with experts: Llama, and a factor for the embedding, for each block's output and for the logits.
#pragma once

#include "moraine/model/arch/llama.hpp"

namespace moraine::detail::arch {

inline void read_granitemoe(const keys& in, model_config& out) {
  read_llama(in, out);
  // For Granite, this key says whether there are positions at all.
  if (in.number("rope.scaling.finetuned", 1) == 0)
    in.refuse("rope.scaling.finetuned", "asks for layers without positions");
  out.embedding_scale = in.positive("embedding_scale", 1);
  out.residual_scale = in.positive("residual_scale", 1);
  out.logit_scale = 1 / in.positive("logit_scale", 1);
}

inline constexpr architecture granitemoe{"granitemoe", read_granitemoe};

}  // namespace moraine::detail::arch
