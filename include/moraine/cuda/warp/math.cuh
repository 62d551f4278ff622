// Sums across lanes, and arithmetic on four floats.
#pragma once

#include "moraine/core/half.hpp"
#include "moraine/cuda/launch_shape.hpp"
#include "moraine/cuda/ptx/order.cuh"

namespace moraine::detail::cuda {

inline constexpr unsigned all_lanes = 0xffffffff;

__device__ __forceinline__ int lane_id() { return threadIdx.x % warp_size; }
__device__ __forceinline__ int warp_id() { return threadIdx.x / warp_size; }
__device__ __forceinline__ std::int64_t thread_in_grid() { return at(blockIdx.x, blockDim.x) + threadIdx.x; }
__device__ __forceinline__ int warp_in_grid() { return blockIdx.x * (blockDim.x / warp_size) + warp_id(); }

/// Sums over the lanes that differ only in the bits from `First` up to, not including, `End`. All of them get
/// the sum, for which CUB's WarpReduce would need a further shuffle.
template <int End = warp_size, int First = 1, class T>
__device__ __forceinline__ T lane_sum(T value, unsigned mask = all_lanes) {
  MORAINE_UNROLL
  for (int step = First; step < End; step *= 2) value += __shfl_xor_sync(mask, value, step);
  return value;
}

template <int End = warp_size, class T>
__device__ __forceinline__ T lane_max(T value, unsigned mask = all_lanes) {
  MORAINE_UNROLL
  for (int step = 1; step < End; step *= 2) value = max(value, __shfl_xor_sync(mask, value, step));
  return value;
}

/// Over the whole warp, in one instruction from Ampere on.
template <std::integral T>
__device__ __forceinline__ T warp_max(T value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(all_lanes, value);
#else
  return lane_max(value);
#endif
}

__device__ __forceinline__ int warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(all_lanes, value);
#else
  return lane_sum(value);
#endif
}

/// Good to a few units in the last place. The exact forms take ten times as long, which a step has to wait for.
__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ __forceinline__ float silu(float x) { return x * sigmoid(x); }

struct alignas(16) quad {
  float v[4];

  __device__ __forceinline__ static quad load(const float* from) { return *reinterpret_cast<const quad*>(from); }
  __device__ __forceinline__ static quad load_bf16(const std::uint16_t* from) {
    const auto [low, high] = *reinterpret_cast<const uint2*>(from);
    return {from_bf16(low), __uint_as_float(low & 0xffff0000), from_bf16(high), __uint_as_float(high & 0xffff0000)};
  }
  __device__ __forceinline__ static quad of_f16(uint2 four) {
    return {from_f16(four.x), from_f16(four.x >> 16), from_f16(four.y), from_f16(four.y >> 16)};
  }
  __device__ __forceinline__ void store(float* to) const { *reinterpret_cast<quad*>(to) = *this; }

  __device__ __forceinline__ float sum() const { return (v[0] + v[1]) + (v[2] + v[3]); }
  __device__ __forceinline__ quad operator+(quad o) const {
    return {v[0] + o.v[0], v[1] + o.v[1], v[2] + o.v[2], v[3] + o.v[3]};
  }
  __device__ __forceinline__ quad operator*(quad o) const {
    return {v[0] * o.v[0], v[1] * o.v[1], v[2] * o.v[2], v[3] * o.v[3]};
  }
  __device__ __forceinline__ quad operator*(float o) const { return {v[0] * o, v[1] * o, v[2] * o, v[3] * o}; }
};

/// The four values of a thread in a `by_fours` launch.
struct own_quad {
  std::int64_t index;
  int row, column;

  __device__ __forceinline__ explicit own_quad(int columns)
      : index(4 * thread_in_grid()),
        row(static_cast<unsigned>(thread_in_grid()) / (columns / 4)),
        column(index - at(row, columns)) {}
};

__device__ __forceinline__ quad sigmoid(quad x) {
  return {sigmoid(x.v[0]), sigmoid(x.v[1]), sigmoid(x.v[2]), sigmoid(x.v[3])};
}
__device__ __forceinline__ quad silu(quad x) { return {silu(x.v[0]), silu(x.v[1]), silu(x.v[2]), silu(x.v[3])}; }

__device__ __forceinline__ quad activate(activation form, quad gate, quad up) {
  return form(gate, up, [](quad x) { return sigmoid(x); });
}

}  // namespace moraine::detail::cuda
