// Writes activations in every form that their readers need. This is how quantizing is fused into each producer.
#pragma once

#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

__device__ __forceinline__ void store_bf16(void* to, quad x) {
  const auto two = [&](int i) { return ptx::two_bf16(x.v[i], x.v[i + 1]); };
  *static_cast<uint2*>(to) = {two(0), two(2)};
}

/// Stores elements [index, index + 4). Lanes [8i, 8i + 8) must call it together, with one group in order.
__device__ __forceinline__ void store_activations(const activations& out, std::int64_t index, quad x) {
  if (out.values) x.store(out.values + index);
  if (out.bf16) store_bf16(out.bf16 + index, x);
  if (!out.codes) return;
  const unsigned eight = 0xffU << (lane_id() & 24);
  const float largest =
      lane_max<8>(fmaxf(fmaxf(fabsf(x.v[0]), fabsf(x.v[1])), fmaxf(fabsf(x.v[2]), fabsf(x.v[3]))), eight);
  const float inverse = largest < group_scale::least_magnitude ? 0 : 127 / largest;
  std::uint32_t codes = 0;
  int sum = 0;
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int code = __float2int_rn(x.v[i] * inverse);
    codes |= static_cast<std::uint32_t>(code & 255) << (8 * i);
    sum += code;
  }
  *reinterpret_cast<std::uint32_t*>(out.codes + index) = codes;
  sum = lane_sum<4>(sum, eight);
  const int other_half = __shfl_xor_sync(eight, sum, 4);
  if (lane_id() % 8 == 0) {
    out.scales[index / group_size] = {largest / 127,
                                      {static_cast<std::int16_t>(sum), static_cast<std::int16_t>(other_half)}};
  }
}

}  // namespace moraine::detail::cuda
