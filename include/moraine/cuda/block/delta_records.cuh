// Gated DeltaNet in chunks of 32 tokens, on tensor cores: what its first kernel leaves for its second.
//
// With G_i the log decay summed over a chunk up to token i, E_ij = exp(G_i - G_j), and S the state at its start:
//   D = T (V - exp(G) K S), where T = (I + strictly lower part of beta E K K')^-1 beta
//   O = exp(G) Q S + P D,   where P = lower part of E Q K'
//   S = exp(G_last) S + (E_last K)' D
// T and P do not depend on the state, so one kernel makes them for all chunks at once. The second walks the chunks.
// Products take F16 and sum in F32.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/cuda/tuning/delta.hpp"
#include "moraine/cuda/warp/lines.cuh"

namespace moraine::detail::cuda {

/// Q or K of one chunk, in the order of shared memory.
struct alignas(16) chunk_head {
  using lines = shuffled_lines<2 * delta_size>;
  std::byte bytes[delta_chunk_shape::tokens * 2 * delta_size];

  /// What this lane gives to `ldmatrix` for 16 tokens and 16 dimensions.
  __device__ __forceinline__ const std::byte* square(int tokens, int dimensions) const {
    return bytes + lines::place(16 * tokens + lane_id() % 16, 2 * dimensions + lane_id() / 16);
  }
};

/// T or P: the three squares of 16 tokens that are not zero, as each lane holds an `a` operand.
struct chunk_triangle {
  static constexpr int count = 3;
  packed_bytes<16> squares[count][warp_size];

  __device__ __forceinline__ static constexpr int row(int square) { return square > 0 ? 1 : 0; }
  __device__ __forceinline__ static constexpr int column(int square) { return square / 2; }
};

/// Of one value head.
struct chunk_record {
  /// T is at most 1, and P at most 128^-0.5. These lift them to the top of F16's range, so that a large value still
  /// fades to nothing.
  static constexpr float solved_lift = 0x1p15F, read_lift = 0x1p19F;

  chunk_triangle solved, read;                                                // T, P
  float decays[delta_chunk_shape::tokens], fades[delta_chunk_shape::tokens];  // exp(G), E_last
};
static_assert(sizeof(chunk_record) == delta_chunk_shape::record_bytes &&
              sizeof(chunk_head) == delta_chunk_shape::head_bytes);

/// One chunk's part of the workspace.
struct chunk_memory {
  chunk_head* heads;  ///< (key heads, Q and K)
  std::uint16_t (*values)[delta_chunk_shape::tokens][delta_size];
  chunk_record* records;

  __device__ __forceinline__ chunk_memory(const op::delta_span& op, int chunk)
      : heads(reinterpret_cast<chunk_head*>(op.workspace + at(chunk, delta_chunk_shape::bytes(op.prepare.shape)))),
        values(reinterpret_cast<decltype(values)>(heads + 2 * op.prepare.shape.key_heads)),
        records(reinterpret_cast<chunk_record*>(values + op.prepare.shape.value_heads)) {}
};

}  // namespace moraine::detail::cuda
