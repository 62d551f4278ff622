#pragma once

#include "moraine/format/detail/trellis.hpp"

namespace moraine::format {

/// One of Gyro's trellis codes, with 6 bits for each four weights.
struct tqk6 : detail::trellis_traits<format_id::tqk6, 32, 6> {
  static constexpr const char* name = "TQK6";
};

}  // namespace moraine::format
