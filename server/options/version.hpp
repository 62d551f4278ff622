#pragma once

#include <string_view>

namespace moraine::server {

inline constexpr std::string_view version = MORAINE_VERSION;

}  // namespace moraine::server
