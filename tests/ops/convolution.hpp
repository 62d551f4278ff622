// What the tests of DeltaNet and of the n-gram embedding share.
#pragma once

#include "ops/operands.hpp"

namespace moraine::test {

inline void append(expectation& to, const expectation& more) { to.insert(to.end(), more.begin(), more.end()); }

/// The operands of a causal convolution over runs with a history.
struct convolution {
  const batch& rows;
  int channels, taps, dilation;
  int depth = (taps - 1) * dilation;
  std::vector<float> in{}, history{}, weights{};

  convolution& filled(dice& random) {
    in = random.spiky(rows.rows, channels);
    history = random.spiky(batch::sequences * depth, channels);
    weights = random.normal(at(channels, taps), 0.5F);
    return *this;
  }

  expectation activated(int row) const {
    expectation y(channels);
    for (int c = 0; c < channels; ++c) {
      sum total;
      for (int k = 0; k < taps; ++k) {
        total += approx(weights[c * taps + k]) *
                 rows.earlier(row, (taps - 1 - k) * dilation, in, history, depth, channels)[c];
      }
      y[c] = silu(total.total());
    }
    return y;
  }

  state_view history_on(trial& test) const { return {test.put(history), at(depth, channels)}; }
};

}  // namespace moraine::test
