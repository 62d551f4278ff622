#pragma once

#include "moraine/format/detail/trellis.hpp"

namespace moraine::format {

/// One of Gyro's trellis codes, with 5 bits for each two weights.
struct tqp5 : detail::trellis_traits<format_id::tqp5, 64, 5> {
  static constexpr const char* name = "TQP5";
};

}  // namespace moraine::format
