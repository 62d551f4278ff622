// Tensor-core products of one warp. With g = lane / 4 and t = lane % 4, a result is 16 x 8, and a thread holds
// (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). Turing lacks the wider shapes, and takes several steps.
#pragma once

#include "moraine/core/half.hpp"

namespace moraine::detail::cuda::ptx {

/// c += a b over 16 int8 columns. a0 and a1 are columns [4t, 4t + 4) of rows g and g + 8; b is the same of token g.
__device__ __forceinline__ void mma_int8(int (&c)[4], std::uint32_t a0, std::uint32_t a1, std::uint32_t b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
#else
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%4}, {%6}, {%0,%1};\n"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2,%3}, {%5}, {%6}, {%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
#endif
}

/// The same over 32 columns: a[2], a[3] and b1 hold the second 16.
__device__ __forceinline__ void mma_int8(int (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  mma_int8(c, a[0], a[1], b0);
  mma_int8(c, a[2], a[3], b1);
#endif
}

/// Over 16 F16 columns. a[0], a[1] and b0 hold columns 2t and 2t + 1; the others those plus 8.
__device__ __forceinline__ void mma_f16(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                        std::uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};\n"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
#endif
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// Whether the code being compiled has BF16 products. Kernels that need them are not launched otherwise.
#if __CUDA_ARCH__ >= 800
inline constexpr bool has_ampere_floats = true;
#else
inline constexpr bool has_ampere_floats = false;
#endif

__device__ __forceinline__ std::uint32_t two_bf16(float low, float high) {
  std::uint32_t both = 0;
  if constexpr (has_ampere_floats) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  } else {
    both = to_bf16(low) | static_cast<std::uint32_t>(to_bf16(high)) << 16;
  }
  return both;
}

/// Both halves. Subnormal factors count.
__device__ __forceinline__ std::uint32_t multiply_bf16(std::uint32_t a, std::uint32_t b) {
  if constexpr (has_ampere_floats) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
  } else {
    __trap();
  }
  return a;
}

/// As `to_f16`.
__device__ __forceinline__ std::uint32_t two_f16(float low, float high) {
  std::uint32_t both = 0;
  if constexpr (has_ampere_floats) {
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  } else {
    both = to_f16(low) | static_cast<std::uint32_t>(to_f16(high)) << 16;
  }
  return both;
}

/// As `mma_f16`.
__device__ __forceinline__ void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
                                         std::uint32_t b1) {
  if constexpr (has_ampere_floats) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    __trap();
  }
}

}  // namespace moraine::detail::cuda::ptx
