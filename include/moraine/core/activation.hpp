// What a feed-forward block makes of its gate and up products, for every processor.
#pragma once

#include <cstring>

#include "moraine/core/base.hpp"

namespace moraine::detail {

/// With g = gate_scale * gate, and s the sigmoid:
///
///     silu     g s(g) up
///     gelu     g s(2 sqrt(2 / pi) (g + 0.044715 g^3)) up, which is the form with tanh
///     clamped  g s(1.702 g) (up + 1), once g is at most 7 and up within 7 of zero
struct activation {
  enum class curve { silu, gelu, clamped };

  float gate_scale = 1;
  curve kind = curve::silu;

  /// `Values` is a float or a vector of them. Each processor brings its own `sigmoid`.
  template <class Values, class Sigmoid>
  MORAINE_INLINE Values operator()(Values gate, Values up, Sigmoid sigmoid) const {
    gate = gate * gate_scale;
    Values argument = gate;
    if (kind == curve::gelu) {
      argument = map(gate, [](float g) { return g * (1.5957691F + 0.071354816F * g * g); });
    } else if (kind == curve::clamped) {
      gate = map(gate, [](float g) { return g > 7 ? 7 : g; });
      up = map(up, [](float u) { return (u > 7 ? 7 : u < -7 ? -7 : u) + 1; });
      argument = gate * 1.702F;
    }
    return gate * sigmoid(argument) * up;
  }

 private:
  template <class Values, class Function>
  MORAINE_INLINE static Values map(Values values, Function function) {
    float lanes[sizeof values / sizeof(float)];  // NOLINT(bugprone-sizeof-expression): one float is one lane.
    memcpy(lanes, &values, sizeof values);
    MORAINE_UNROLL
    for (float& each : lanes) each = function(each);
    memcpy(&values, lanes, sizeof values);
    return values;
  }
};

}  // namespace moraine::detail
