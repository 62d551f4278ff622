// The ways in which attention can differ from the plain causal kind, for every processor.
#pragma once

#include <climits>
#include <cmath>

#include "moraine/core/base.hpp"

namespace moraine::detail {

struct attention_variant {
  /// A row sees only so many tokens, its own included. Only for dense attention.
  int sliding_window = INT_MAX;
  /// (heads), or null: a further score in each head's softmax, whose value is zero.
  const float* sinks = nullptr;

  /// Of a row that `seen` tokens lead up to.
  MORAINE_INLINE int first_visible(int seen) const { return seen > sliding_window ? seen - sliding_window : 0; }
  MORAINE_INLINE bool visible(int index, int seen) const {
    return static_cast<unsigned>(seen - 1 - index) < static_cast<unsigned>(sliding_window);
  }

  /// The softmax's denominator, from the sum of exp(score - top) over the tokens.
  MORAINE_INLINE float denominator(float total, float top, int head) const {
    return sinks ? total + expf(sinks[head] - top) : total;
  }
};

}  // namespace moraine::detail
