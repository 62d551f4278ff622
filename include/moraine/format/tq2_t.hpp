#pragma once

#include "moraine/format/detail/trellis.hpp"

namespace moraine::format {

/// One of Gyro's trellis codes, with 8 bits for each four weights.
struct tq2_t : detail::trellis_traits<format_id::tq2_t, 32, 8> {
  static constexpr const char* name = "TQ2_T";
};

}  // namespace moraine::format
