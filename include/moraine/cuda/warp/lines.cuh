// Lines of shared memory that `ldmatrix` reads without conflicts, and that need no padding.
#pragma once

#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// Each line's units of 16 bytes are shuffled, so that the same unit of 8 lines lies in different banks.
template <int Bytes>
struct shuffled_lines {
  static constexpr unsigned units = Bytes / 16;

  __device__ __forceinline__ static int place(unsigned line, unsigned unit) {
    return line * Bytes + 16 * (unit ^ (units < 8 ? line * units / 8 % units : line % 8));
  }
};

}  // namespace moraine::detail::cuda
