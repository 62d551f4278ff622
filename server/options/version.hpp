#pragma once

#include <string>
#include <string_view>

namespace moraine::server {

inline constexpr std::string_view version = MORAINE_VERSION;

/// In the form that llama.cpp's clients parse, `bNUMBER-NAME`. There too, 0 is a build without a number.
inline std::string llama_build_name() { return "b0-moraine-" + std::string(version); }

}  // namespace moraine::server
