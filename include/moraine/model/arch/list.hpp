// The architectures that Moraine runs.
#pragma once

#include "moraine/model/arch/gemma4.hpp"
#include "moraine/model/arch/gpt_oss.hpp"
#include "moraine/model/arch/granitemoe.hpp"
#include "moraine/model/arch/llama.hpp"
#include "moraine/model/arch/qwen3.hpp"
#include "moraine/model/arch/qwen35.hpp"
#include "moraine/model/arch/qwen35moe.hpp"
#include "moraine/model/arch/qwen3moe.hpp"
#include "moraine/model/arch/qwen3next.hpp"
#include "moraine/model/arch/qwen4exp.hpp"

namespace moraine::detail::arch {

inline constexpr architecture all[] = {qwen4exp, qwen35moe, qwen35, qwen3next,  qwen3moe, qwen3,
                                       gpt_oss,  gptoss,    gemma4, granitemoe, llama};

}  // namespace moraine::detail::arch
