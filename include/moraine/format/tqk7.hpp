#pragma once

#include "moraine/format/detail/trellis.hpp"

namespace moraine::format {

/// One of Gyro's trellis codes, with 7 bits for each four weights.
struct tqk7 : detail::trellis_traits<format_id::tqk7, 32, 7> {
  static constexpr const char* name = "TQK7";
};

}  // namespace moraine::format
