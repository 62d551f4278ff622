#pragma once

#include "moraine/format/detail/trellis.hpp"

namespace moraine::format {

/// One of Gyro's trellis codes, with 7 bits for each two weights.
struct tqp7 : detail::trellis_traits<format_id::tqp7, 64, 7> {
  static constexpr const char* name = "TQP7";
};

}  // namespace moraine::format
