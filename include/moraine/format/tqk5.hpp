#pragma once

#include "moraine/format/detail/trellis.hpp"

namespace moraine::format {

/// One of Gyro's trellis codes, with 5 bits for each four weights.
struct tqk5 : detail::trellis_traits<format_id::tqk5, 32, 5> {
  static constexpr const char* name = "TQK5";
};

}  // namespace moraine::format
