// Gated DeltaNet in chunks of 32 tokens, on tensor cores.
//
// With G_i the log decay summed over a chunk up to token i, E_ij = exp(G_i - G_j), and S the state at its start:
//   D = T (V - exp(G) K S), where T = (I + strictly lower part of beta E K K')^-1 beta
//   O = exp(G) Q S + P D,   where P = lower part of E Q K'
//   S = exp(G_last) S + (E_last K)' D
// T and P do not depend on the state, so one kernel makes them for all chunks at once. The second walks the chunks.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/cuda/shapes.hpp"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// T, P, exp(G) and E_last of one chunk of one head.
__device__ __forceinline__ float* chunk_record(const op::delta_scan& op, int chunk, int head) {
  return reinterpret_cast<float*>(op.workspace) +
         (at(chunk, op.shape.value_heads) + head) * delta_chunk_shape::record_floats;
}

/// Tokens past the end read the last one. With no decay and a beta of zero, they change nothing.
__device__ __forceinline__ const float* chunk_row(const op::delta_scan& op, int chunk, int index, int head) {
  return op.in + at(min(chunk * delta_chunk_shape::tokens + index, op.batch.rows - 1), op.shape.channels()) +
         head * delta_size;
}

static __global__ void __launch_bounds__(delta_chunk_shape::warps* warp_size) delta_solve_kernel(op::delta_scan op) {
  ptx::await_earlier();
  constexpr int n = delta_chunk_shape::tokens;
  __shared__ alignas(16) float of_warp[delta_chunk_shape::warps][n][n + 4];
  const int chunk = warp_in_grid() / op.shape.value_heads, head = warp_in_grid() % op.shape.value_heads;
  if (chunk * n >= op.batch.rows) return;
  const int lane = lane_id(), g = lane / 4, t = lane % 4, key_head = head % op.shape.key_heads;

  float kk[2][4][4] = {}, qk[2][4][4] = {};  // (16 tokens i, 8 tokens j, fragment)
  MORAINE_UNROLL_4
  for (int d = 2 * t; d < delta_size; d += 8) {
    float2 q[4], k[4];
    MORAINE_UNROLL
    for (int r = 0; r < 4; ++r) {
      const float* query = chunk_row(op, chunk, 8 * r + g, key_head) + d;
      q[r] = *reinterpret_cast<const float2*>(query);
      k[r] = *reinterpret_cast<const float2*>(query + op.shape.key_heads * delta_size);
    }
    MORAINE_UNROLL
    for (int tile = 0; tile < 8; ++tile) {
      const int m = tile / 4, j = tile % 4;
      if (j > 2 * m + 1) continue;
      ptx::mma_tf32(kk[m][j], {k[2 * m].x, k[2 * m].y, k[2 * m + 1].x, k[2 * m + 1].y}, k[j]);
      ptx::mma_tf32(qk[m][j], {q[2 * m].x, q[2 * m].y, q[2 * m + 1].x, q[2 * m + 1].y}, k[j]);
    }
  }

  const int row = chunk * n + lane;
  const op::delta_gate gate = row < op.batch.rows ? op.gates[at(row, op.shape.value_heads) + head] : op::delta_gate{};
  // A strong decay is cut to one that still erases everything, so that later differences keep their digits.
  const float total = lane_prefix_sum(fmaxf(gate.log_decay, -50));
  float* record = chunk_record(op, chunk, head);
  record[2 * n * n + lane] = expf(total);
  record[2 * n * n + n + lane] = expf(__shfl_sync(all_lanes, total, n - 1) - total);
  auto& lower = of_warp[warp_id()];
  MORAINE_UNROLL
  for (int index = 0; index < 32; ++index) {
    const int m = index / 16, tile = index / 4 % 4, e = index % 4;
    const int i = 16 * m + g + e / 2 * 8, j = 8 * tile + 2 * t + e % 2;
    const float difference = __shfl_sync(all_lanes, total, i) - __shfl_sync(all_lanes, total, j);
    const float decay = j <= i ? expf(difference) : 0;
    record[n * n + i * n + j] = decay * qk[m][tile][e];
    lower[i][j] = __shfl_sync(all_lanes, gate.beta, i) * decay * kk[m][tile][e];
  }
  __syncwarp();

  float column[n];  // Of the inverse, by forward substitution: a lane solves its own.
  MORAINE_UNROLL
  for (int i = 0; i < n; ++i) {
    float sum = i == lane ? 1 : 0;
    MORAINE_UNROLL
    for (int j = 0; j < i; ++j) sum -= lower[i][j] * column[j];
    column[i] = sum;
    record[i * n + lane] = sum * gate.beta;
  }
}

/// One chunk's operands in shared memory.
struct chunk_stage {
  using shape = delta_chunk_shape;
  static constexpr int n = shape::tokens;
  float heads[2][n][shape::head_stride];       // Q, K
  float matrices[2][n][shape::matrix_stride];  // T, P
  float decays[2][n];                          // exp(G), E_last

  __device__ __forceinline__ void start_loading(const op::delta_scan& op, int chunk, int head) {
    constexpr int threads = shape::warps * warp_size;
    MORAINE_UNROLL_4
    for (int i = warp_id(); i < 2 * n; i += shape::warps) {
      const float* from = chunk_row(op, chunk, i % n, i / n * op.shape.key_heads + head % op.shape.key_heads);
      ptx::start_copy(&heads[i / n][i % n][4 * lane_id()], from + 4 * lane_id());
    }
    const float* record = chunk_record(op, chunk, head);
    for (int i = 4 * threadIdx.x; i < shape::record_floats; i += 4 * threads) {
      ptx::start_copy(i < 2 * n * n ? &matrices[i / (n * n)][i / n % n][i % n] : &decays[i / n % 2][i % n], record + i);
    }
    ptx::close_copy_group();
  }
};
static_assert(2 * sizeof(chunk_stage) == delta_chunk_shape::shared_bytes);

/// A warp keeps 16 columns of the state, transposed, as tensor-core results. Every product then chains in registers.
static __global__ void __launch_bounds__(delta_chunk_shape::warps* warp_size) delta_chunks_kernel(op::delta_scan op) {
  ptx::await_earlier();
  using shape = delta_chunk_shape;
  constexpr int n = shape::tokens, key_tiles = delta_size / 8;
  auto* stages = ptx::dynamic_shared<chunk_stage>();
  const int head = blockIdx.x, g = lane_id() / 4, t = lane_id() % 4, chunks = ceil_div(op.batch.rows, n);
  // Element e of fragment `tile`: the state's column, and its key index or token.
  const auto column = [&](int e) {
    return (blockIdx.y * shape::warps + warp_id()) * shape::warp_columns + g + e / 2 * 8;
  };
  const auto place = [&](int tile, int e) { return 8 * tile + 2 * t + e % 2; };
  const auto two = [&](const float* line, int tile) {
    return *reinterpret_cast<const float2*>(line + 8 * tile + 2 * t);
  };

  stages[0].start_loading(op, 0, head);
  float* stored = op.state.of(op.batch.info[0].sequence) + at(head, delta_size * delta_size);
  float state[key_tiles][4];
  MORAINE_UNROLL
  for (int i = 0; i < 4 * key_tiles; ++i)
    state[i / 4][i % 4] = stored[place(i / 4, i % 4) * delta_size + column(i % 4)];

  for (int chunk = 0; chunk < chunks; ++chunk) {
    float x[4][4], recalled[4][4] = {}, out[4][4] = {}, delta[4][4] = {};
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      x[i / 4][i % 4] = chunk_row(op, chunk, place(i / 4, i % 4), 2 * op.shape.key_heads + head)[column(i % 4)];
    }
    ptx::await_copies<0>();
    __syncthreads();
    if (chunk + 1 < chunks) stages[(chunk + 1) % 2].start_loading(op, chunk + 1, head);
    const chunk_stage& s = stages[chunk % 2];

    MORAINE_UNROLL
    for (int i = 0; i < 4 * key_tiles; ++i) {
      ptx::mma_tf32(out[i % 4], state[i / 4], two(s.heads[0][i % 4 * 8 + g], i / 4));
      ptx::mma_tf32(recalled[i % 4], state[i / 4], two(s.heads[1][i % 4 * 8 + g], i / 4));
    }
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      const float decay = s.decays[0][place(i / 4, i % 4)];
      x[i / 4][i % 4] -= decay * recalled[i / 4][i % 4];
      out[i / 4][i % 4] *= decay;
    }
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      if (i / 4 <= i % 4) ptx::mma_tf32(delta[i % 4], x[i / 4], two(s.matrices[0][i % 4 * 8 + g], i / 4));
    }
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      if (i / 4 <= i % 4) ptx::mma_tf32(out[i % 4], delta[i / 4], two(s.matrices[1][i % 4 * 8 + g], i / 4));
    }
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int index = place(i / 4, i % 4), row = chunk * n + index;
      if (row < op.batch.rows)
        op.out[(at(row, op.shape.value_heads) + head) * delta_size + column(i % 4)] = out[i / 4][i % 4];
      delta[i / 4][i % 4] *= s.decays[1][index];
    }
    MORAINE_UNROLL
    for (int i = 0; i < 4 * key_tiles; ++i) state[i / 4][i % 4] *= s.decays[0][n - 1];
    MORAINE_UNROLL
    for (int i = 0; i < 4 * key_tiles; ++i) {
      const int tile = i / key_tiles, key = i % key_tiles * 8 + g;
      ptx::mma_tf32(state[i % key_tiles], delta[tile],
                    {s.heads[1][place(tile, 0)][key], s.heads[1][place(tile, 1)][key]});
    }
  }
  MORAINE_UNROLL
  for (int i = 0; i < 4 * key_tiles; ++i)
    stored[place(i / 4, i % 4) * delta_size + column(i % 4)] = state[i / 4][i % 4];
}

}  // namespace moraine::detail::cuda
