// Brings the input of a product into the basis of its weights.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

/// The steps of the transform lie within a thread, then within a warp, and then within the block.
MORAINE_KERNEL void __launch_bounds__(1024) rotate_kernel(op::rotate op) {
  const own_quad own(op.out.columns);
  const bool live = own.row < op.out.rows;
  const quad factors = quad::load(op.rotation.factors + own.column);
  ptx::await_earlier();
  quad x{};
  if (live && op.in.values) {
    x = quad::load(op.in.values + own.index);
  } else if (live) {
    const uint2 four = *reinterpret_cast<const uint2*>(op.in.bf16 + own.index);
    x = {from_bf16(four.x), from_bf16(four.x >> 16), from_bf16(four.y), from_bf16(four.y >> 16)};
  }
  x = x * factors;
  const int block = op.rotation.block;
  if (block >= 2) x = {x.v[0] + x.v[1], x.v[0] - x.v[1], x.v[2] + x.v[3], x.v[2] - x.v[3]};
  if (block >= 4) x = {x.v[0] + x.v[2], x.v[1] + x.v[3], x.v[0] - x.v[2], x.v[1] - x.v[3]};
  MORAINE_NO_UNROLL
  for (int step = 1; step < block / 4; step *= 2) {
    quad other;
    if (step < warp_size) {
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i) other.v[i] = __shfl_xor_sync(all_lanes, x.v[i], step);
    } else {
      quad* all = ptx::dynamic_shared<quad>();
      __syncthreads();
      all[threadIdx.x] = x;
      __syncthreads();
      other = all[threadIdx.x ^ step];
    }
    x = other + x * ((threadIdx.x & step) != 0 ? -1.0F : 1.0F);
  }
  if (live) store_activations(op.out, own.index, x);
}

}  // namespace moraine::detail::cuda
