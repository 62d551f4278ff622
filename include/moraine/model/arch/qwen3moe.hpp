// Qwen3 with routed experts.
#pragma once

#include "moraine/model/arch/qwen3.hpp"

namespace moraine::detail::arch {

inline constexpr architecture qwen3moe{"qwen3moe", read_qwen3};

}  // namespace moraine::detail::arch
