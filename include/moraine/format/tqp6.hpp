#pragma once

#include "moraine/format/detail/trellis.hpp"

namespace moraine::format {

/// One of Gyro's trellis codes, with 6 bits for each two weights.
struct tqp6 : detail::trellis_traits<format_id::tqp6, 64, 6> {
  static constexpr const char* name = "TQP6";
};

}  // namespace moraine::format
