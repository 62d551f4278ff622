// Which files' weights a GPU may round a second time, for core/plain_ops.hpp and core/twelve_bits.hpp.
#pragma once

#include "moraine/core/plain_ops.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

inline constexpr int most_rounded_bits = 5;

/// Those whose layers have up to 5 bits a weight. Their own rounding is so much coarser that ours adds under 5% to
/// their KL divergence.
inline bool may_round_again(const gguf::model& file) {
  double weights = 0, bytes = 0;
  for (const gguf::tensor& each : file.tensors()) {
    if (!each.name.starts_with("blk.")) continue;
    if (each.shape[1] > 1 && each.shape[0] > op::plain_matrix::most_columns) return false;
    weights += static_cast<double>(each.shape[0] * each.shape[1] * each.shape[2]);
    bytes += static_cast<double>(each.bytes);
  }
  return 8 * bytes <= most_rounded_bits * weights;
}

}  // namespace moraine::detail
