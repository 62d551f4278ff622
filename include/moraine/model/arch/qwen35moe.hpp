// Qwen3.5 with routed experts, and a shared one behind a gate.
#pragma once

#include "moraine/model/arch/qwen35.hpp"

namespace moraine::detail::arch {

inline constexpr architecture qwen35moe{"qwen35moe", read_qwen35, qwen35_aliases};

}  // namespace moraine::detail::arch
