#pragma once

#include "moraine/format/detail/trellis.hpp"

namespace moraine::format {

/// One of Gyro's trellis codes, with 4 bits for each four weights.
struct tqk4 : detail::trellis_traits<format_id::tqk4, 32, 4> {
  static constexpr const char* name = "TQK4";
};

}  // namespace moraine::format
