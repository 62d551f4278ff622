// Every chat syntax, in the order in which they are tried on a template.
#pragma once

#include <array>

#include "moraine/chat/syntax/gemma4.hpp"
#include "moraine/chat/syntax/granite.hpp"
#include "moraine/chat/syntax/harmony.hpp"
#include "moraine/chat/syntax/hermes.hpp"
#include "moraine/chat/syntax/llama3.hpp"
#include "moraine/chat/syntax/qwen_xml.hpp"

namespace moraine::detail::syntax {

inline constexpr std::array all{
    harmony, first_gemma4, gemma4, granite, qwen_xml, llama3,
    hermes,  // It takes any template.
};

}  // namespace moraine::detail::syntax
