// Logits, with a summary that spares the host from reading them all.
#pragma once

#include <span>

#include "moraine/core/base.hpp"

namespace moraine::detail {

/// One row of logits, or several of the same length.
struct logit_view : std::span<const float> {
  static constexpr int run = 256;

  /// Empty, or for each run of a row its highest logit. That is infinity if any is not finite.
  std::span<const float> peaks;

  MORAINE_INLINE static constexpr int runs(int vocabulary) { return ceil_div(vocabulary, run); }

  /// The floats of a row and its peaks.
  static constexpr int stored(int vocabulary) { return vocabulary + runs(vocabulary); }

  template <std::convertible_to<std::span<const float>> Values>
  logit_view(const Values& values, std::span<const float> highest = {}) : span(values), peaks(highest) {}

  /// As a pass leaves them: all logits, then all peaks.
  logit_view(const float* start, int rows, int vocabulary)
      : span(start, at(rows, vocabulary)), peaks(start + size(), at(rows, runs(vocabulary))) {}

  logit_view row(int index, int rows) const {
    const auto part = [&](std::span<const float> all) {
      return all.subspan(all.size() / rows * index, all.size() / rows);
    };
    return {part(*this), part(peaks)};
  }
};

}  // namespace moraine::detail
