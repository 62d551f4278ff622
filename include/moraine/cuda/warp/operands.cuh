// Unpacked weights on their way from the lanes of a warp to its tensor cores.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/warp/code_product.cuh"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

struct alignas(16) two_scales {
  group_scale of[2];
};

/// Where a warp turns one group of a row for each lane into the operands of tensor cores.
template <block_format Format>
struct warp_operands {
  using math = code_product<Format>;
  uint4 codes[2 * warp_size];
  alignas(16) float terms[math::row_terms][8][4];  ///< (term, row % 8, row / 8)

  /// Swapping the halves of some rows keeps shared memory free of conflicts.
  __device__ __forceinline__ uint4& half(int row, int which) { return codes[2 * row + (which ^ (row / 4 % 2))]; }

  __device__ __forceinline__ void exchange(const code_group& own, std::uint32_t (&a)[2][4],
                                           quad (&of_rows)[math::row_terms]) {
    const int lane = lane_id();
    __syncwarp();
    half(lane, 0) = {own.codes[0], own.codes[1], own.codes[2], own.codes[3]};
    half(lane, 1) = {own.codes[4], own.codes[5], own.codes[6], own.codes[7]};
    MORAINE_UNROLL
    for (int i = 0; i < math::row_terms; ++i) terms[i][lane % 8][lane / 8] = math::term_of(own, i);
    __syncwarp();
    MORAINE_UNROLL
    for (int m = 0; m < 2; ++m)
      ptx::load_fragments(a[m], reinterpret_cast<const std::byte*>(&half(16 * m + lane % 16, lane / 16)));
    MORAINE_UNROLL
    for (int i = 0; i < math::row_terms; ++i) of_rows[i] = quad::load(terms[i][lane / 4]);
  }
};

}  // namespace moraine::detail::cuda
