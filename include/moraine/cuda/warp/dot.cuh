// One group of weights times one group of 8-bit activations.
#pragma once

#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// `codes` is aligned to 16 bytes.
template <block_format Format>
__device__ __forceinline__ float group_dot(const code_group& weights, const std::int8_t* codes, group_scale in) {
  const int4 low = reinterpret_cast<const int4*>(codes)[0], high = reinterpret_cast<const int4*>(codes)[1];
  const auto half = [&](int first, int4 x, int sum) {
    const auto word = [&](int i) { return static_cast<int>(weights.codes[first + i]); };
    return __dp4a(word(3), x.w, __dp4a(word(2), x.z, __dp4a(word(1), x.y, __dp4a(word(0), x.x, sum))));
  };
  float sum = 0;
  if constexpr (Format::halves_differ) {
    sum = weights.scale[0] * half(0, low, 0) + weights.scale[1] * half(4, high, 0);
    if constexpr (Format::has_offset) sum += weights.offset[0] * in.sums[0] + weights.offset[1] * in.sums[1];
  } else {
    sum = weights.scale[0] * half(4, high, half(0, low, 0));
    if constexpr (Format::has_offset) sum += weights.offset[0] * (in.sums[0] + in.sums[1]);
  }
  return sum * in.scale;
}

}  // namespace moraine::detail::cuda
