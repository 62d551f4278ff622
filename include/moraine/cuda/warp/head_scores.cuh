#pragma once

#include "moraine/cuda/ptx/mma.cuh"

namespace moraine::detail::cuda {

/// Adds 32 dimensions of 16 queries times 8 keys. A dot product does not mind the order of its terms, so thread
/// (g, t) simply brings F16 values [8t, 8t + 8) of queries g and g + 8 and of key g, each from one load.
__device__ __forceinline__ void add_scores(float (&scores)[4], uint4 upper, uint4 lower, uint4 key) {
  ptx::mma_f16(scores, {upper.x, lower.x, upper.y, lower.y}, key.x, key.y);
  ptx::mma_f16(scores, {upper.z, lower.z, upper.w, lower.w}, key.z, key.w);
}

__device__ __forceinline__ uint4 load_eight(const std::uint16_t* from) {
  return __ldg(reinterpret_cast<const uint4*>(from));
}

}  // namespace moraine::detail::cuda
