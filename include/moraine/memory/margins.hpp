// How close each expert came to being picked.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "moraine/core/base.hpp"

namespace moraine::detail {

/// Of `term(i)` for each i below `count`, in sums that do not wait for each other, so that the compiler can use
/// vectors.
template <class Term>
float sum_in_lanes(int count, Term term) {
  std::array<float, 16> sums{};
  const int lanes = sums.size(), whole = count - count % lanes;
  for (int first = 0; first < whole; first += lanes) {
    for (int i = 0; i < lanes; ++i) sums[i] += term(first + i);
  }
  for (int i = whole; i < count; ++i) sums[i - whole] += term(i);
  return std::reduce(sums.begin(), sums.end());
}

/// Measures a router's logits from an origin, in standard deviations of their row, and keeps the highest over the rows.
/// `origin(row, mean)` is the logit that becomes 0. A row whose logits are equal or not finite says nothing.
template <class Origin>
void standardize(int rows, const float* logits, std::span<float> out, Origin origin) {
  constexpr float hopeless = -8;
  std::ranges::fill(out, hopeless);
  const int experts = static_cast<int>(out.size());
  const auto count = static_cast<float>(experts);
  for (int row = 0; row < rows; ++row) {
    const float* own = logits + at(row, experts);
    const float mean = sum_in_lanes(experts, [&](int e) { return own[e]; }) / count;
    const float variance = sum_in_lanes(experts, [&](int e) { return own[e] * own[e]; }) / count - mean * mean;
    if (!std::isnormal(variance) || variance < 0) continue;
    const float zero = origin(row, mean), scale = 1 / std::sqrt(variance);
    for (int e = 0; e < experts; ++e) out[e] = std::max(out[e], (own[e] - zero) * scale);
  }
}

/// An expert's *margin* is measured from the last pick. `picks` are those of each row, best first.
inline void find_margins(int rows, const float* logits, std::span<const std::int32_t> picks, std::span<float> out) {
  const int used = static_cast<int>(picks.size()) / rows, experts = static_cast<int>(out.size());
  standardize(rows, logits, out,
              [&](int row, float /*mean*/) { return logits[at(row, experts) + picks[at(row + 1, used) - 1]]; });
}

}  // namespace moraine::detail
