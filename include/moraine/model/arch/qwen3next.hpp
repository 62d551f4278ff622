// Qwen3-Next and Qwen3-Coder-Next: Qwen3.5 with experts, but with DeltaNet's value heads in another order.
#pragma once

#include "moraine/model/arch/qwen35.hpp"

namespace moraine::detail::arch {

inline void read_qwen3next(const keys& in, model_config& out) {
  read_qwen35(in, out);
  if (out.delta.value_heads % out.delta.key_heads != 0)
    in.reject("ssm.group_count", "does not divide the number of value heads");
  if (in.number("ssm.v_head_reordered", 0) != 0)
    in.refuse("ssm.v_head_reordered", "asks for another order of DeltaNet's value heads");
  out.delta.grouped = true;
}

inline constexpr architecture qwen3next{"qwen3next", read_qwen3next, qwen35_aliases};

}  // namespace moraine::detail::arch
