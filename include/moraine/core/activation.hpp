// What a feed-forward block makes of its gate and up products, for every processor.
#pragma once

#include "moraine/core/base.hpp"

namespace moraine::detail {

/// silu(gate_scale * gate) * up
struct activation {
  float gate_scale = 1;

  /// `Values` is a float or a vector of them. Each processor brings its own `sigmoid`.
  template <class Values, class Sigmoid>
  MORAINE_INLINE Values operator()(Values gate, Values up, Sigmoid sigmoid) const {
    const Values scaled = gate * gate_scale;
    return scaled * sigmoid(scaled) * up;
  }
};

}  // namespace moraine::detail
