// Vocabulary that host and device code share.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define MORAINE_INLINE __host__ __device__ __forceinline__
#else
#define MORAINE_INLINE inline __attribute__((always_inline))
#endif

// Begins a kernel that is no template, in a header. Where Clang compiles the host's half of what nvcc compiled for the
// GPU, the two meet by the kernel's name, and Clang would give a static one another.
#if defined(__clang__) && !defined(__NVCC__)
#define MORAINE_KERNEL inline __global__
#else
#define MORAINE_KERNEL static __global__
#endif

#ifdef __CUDA_ARCH__
#define MORAINE_UNROLL _Pragma("unroll")
#define MORAINE_UNROLL_4 _Pragma("unroll 4")
#define MORAINE_NO_UNROLL _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define MORAINE_UNROLL
#define MORAINE_UNROLL_4
#define MORAINE_NO_UNROLL
#else
#define MORAINE_UNROLL _Pragma("GCC unroll 16")
#endif

namespace moraine {

using token = std::int32_t;

namespace detail {

inline constexpr std::uint64_t mib = std::uint64_t{1} << 20;
inline constexpr std::uint64_t gib = std::uint64_t{1} << 30;

template <class T>
MORAINE_INLINE constexpr T ceil_div(T value, T step) {
  return (value + step - 1) / step;
}

template <class T>
MORAINE_INLINE constexpr T round_up(T value, T step) {
  return ceil_div(value, step) * step;
}

/// The offset of a row's start. Always 64-bit: a span's buffers can pass 2^31 elements.
MORAINE_INLINE constexpr std::int64_t at(std::int64_t row, std::int64_t stride) { return row * stride; }

}  // namespace detail
}  // namespace moraine
