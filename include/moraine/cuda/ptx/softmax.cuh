// What attention on tensor cores needs besides mma.cuh and memory.cuh.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"

namespace moraine::detail::cuda::ptx {

/// As `mma_f16`, over 8 columns.
__device__ __forceinline__ void short_mma_f16(float (&c)[4], std::uint32_t a0, std::uint32_t a1, std::uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
}

/// 2^x within 2 ulp, in one instruction. What would be subnormal is zero.
__device__ __forceinline__ float power_of_two(float x) {
  float y = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace moraine::detail::cuda::ptx
