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
#include "moraine/cuda/warp/scan.cuh"

namespace moraine::detail::cuda {

/// T and P, rounded to TF32, then exp(G) and E_last, of one chunk of one head.
__device__ __forceinline__ float* chunk_record(const op::delta_scan& op, int chunk, int head) {
  return reinterpret_cast<float*>(op.workspace) +
         (at(chunk, op.shape.value_heads) + head) * delta_chunk_shape::record_floats;
}

/// Tokens past the end read the last one. With no decay and a beta of zero, they change nothing.
__device__ __forceinline__ const float* chunk_row(const op::delta_scan& op, int chunk, int index, int head) {
  return op.in + at(min(chunk * delta_chunk_shape::tokens + index, op.batch.rows - 1), op.shape.channels()) +
         head * delta_size;
}

MORAINE_KERNEL void __launch_bounds__(delta_chunk_shape::warps* warp_size) delta_solve_kernel(op::delta_scan op) {
  ptx::await_earlier();
  constexpr int n = delta_chunk_shape::tokens;
  __shared__ alignas(16) float of_warp[delta_chunk_shape::warps][n][n + 4];
  const int chunk = warp_in_grid() / op.shape.value_heads, head = warp_in_grid() % op.shape.value_heads;
  if (chunk * n >= op.batch.rows) return;
  const int lane = lane_id(), g = lane / 4, t = lane % 4, key_head = op.shape.key_head(head);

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
      ptx::mma_tf32(kk[m][j], {k[2 * m].x, k[2 * m].y, k[2 * m + 1].x, k[2 * m + 1].y}, ptx::to_tf32(k[j]));
      ptx::mma_tf32(qk[m][j], {q[2 * m].x, q[2 * m].y, q[2 * m + 1].x, q[2 * m + 1].y}, ptx::to_tf32(k[j]));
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
    record[n * n + i * n + j] = __uint_as_float(ptx::to_tf32(decay * qk[m][tile][e]));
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
    record[i * n + lane] = __uint_as_float(ptx::to_tf32(sum * gate.beta));
  }
}

/// One chunk's operands in shared memory.
struct chunk_stage {
  using shape = delta_chunk_shape;
  static constexpr int n = shape::tokens, own_lines = n / shape::warps;
  std::uint32_t heads[2][shape::head_floats];          // Q, K
  std::uint32_t matrices[2][n][shape::matrix_stride];  // T, P
  float decays[2][n];                                  // exp(G), E_last

  /// The padding suits reads along both axes.
  __device__ __forceinline__ static int line(int index) { return index * (delta_size + 8) + index / 4 * 8; }

  __device__ __forceinline__ uint4& own(int which, int i) {
    return reinterpret_cast<uint4*>(heads[which] + warp_id() * line(own_lines) + line(i))[lane_id()];
  }

  __device__ __forceinline__ void start_loading(const op::delta_scan& op, int chunk, int head) {
    constexpr int threads = shape::warps * warp_size;
    MORAINE_UNROLL
    for (int i = 0; i < own_lines; ++i) {
      const float* query = chunk_row(op, chunk, warp_id() * own_lines + i, op.shape.key_head(head)) + 4 * lane_id();
      ptx::start_copy(&own(0, i), query);
      ptx::start_copy(&own(1, i), query + op.shape.key_heads * delta_size);
    }
    const float* record = chunk_record(op, chunk, head) + 4 * threadIdx.x;
    auto* to = &matrices[0][0][0] + 4 * threadIdx.x / n * shape::matrix_stride + 4 * threadIdx.x % n;
    MORAINE_UNROLL
    for (int i = 0; i < 2 * n * n; i += 4 * threads) ptx::start_copy(to + i / n * shape::matrix_stride, record + i);
    if (4 * threadIdx.x < 2 * n) ptx::start_copy(&decays[0][0] + 4 * threadIdx.x, record + 2 * n * n);
    ptx::close_copy_group();
  }

  /// Each thread rounds what it has copied, which spares every warp rounding all of it.
  __device__ __forceinline__ void finish_loading() {
    ptx::await_copies<0>();
    MORAINE_UNROLL
    for (int i = 0; i < 2 * own_lines; ++i) {
      const auto x = same_bits<quad>(own(i % 2, i / 2));
      own(i % 2, i / 2) = {ptx::to_tf32(x.v[0]), ptx::to_tf32(x.v[1]), ptx::to_tf32(x.v[2]), ptx::to_tf32(x.v[3])};
    }
    __syncthreads();
  }
};
static_assert(2 * sizeof(chunk_stage) == delta_chunk_shape::shared_bytes);

/// A warp keeps 16 columns of the state, transposed, as tensor-core results. Every product then chains in registers.
/// Element e of a fragment belongs to column 2g + e / 2 of those, and to key or token 2t + e % 2 of its eight.
MORAINE_KERNEL void __launch_bounds__(delta_chunk_shape::warps* warp_size) delta_chunks_kernel(op::delta_scan op) {
  ptx::await_earlier();
  using shape = delta_chunk_shape;
  constexpr int n = shape::tokens, key_tiles = delta_size / 8;
  auto* stages = ptx::dynamic_shared<chunk_stage>();
  const int head = blockIdx.x, g = lane_id() / 4, t = lane_id() % 4, chunks = ceil_div(op.batch.rows, n);
  const int column = (blockIdx.y * shape::warps + warp_id()) * shape::warp_columns + 2 * g;
  const auto place = [&](int i) { return i / 2 * 8 + 2 * t + i % 2; };
  const auto two = [&](const std::uint32_t* line, int tile) {
    return reinterpret_cast<const uint2*>(line)[4 * tile + t];
  };

  stages[0].start_loading(op, 0, head);
  auto* stored =
      reinterpret_cast<float2*>(op.state.of(op.batch.info[0].sequence) + at(head, delta_size * delta_size) + column);
  float state[key_tiles][4];
  MORAINE_UNROLL
  for (int i = 0; i < 2 * key_tiles; ++i) {
    const float2 both = stored[place(i) * delta_size / 2];
    state[i / 2][i % 2] = both.x;
    state[i / 2][2 + i % 2] = both.y;
  }
  float2 values[8];
  const auto load_values = [&](int chunk) {
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i)
      values[i] =
          *reinterpret_cast<const float2*>(chunk_row(op, chunk, place(i), 2 * op.shape.key_heads + head) + column);
  };
  load_values(0);

  for (int chunk = 0; chunk < chunks; ++chunk) {
    chunk_stage& s = stages[chunk % 2];
    s.finish_loading();
    if (chunk + 1 < chunks) stages[(chunk + 1) % 2].start_loading(op, chunk + 1, head);

    float x[4][4] = {}, out[4][4] = {}, delta[4][4] = {};
    MORAINE_UNROLL
    for (int i = 0; i < 4 * key_tiles; ++i) {
      ptx::mma_tf32(out[i % 4], state[i / 4], two(s.heads[0] + s.line(i % 4 * 8) + s.line(g), i / 4));
      ptx::mma_tf32(x[i % 4], state[i / 4], two(s.heads[1] + s.line(i % 4 * 8) + s.line(g), i / 4));
    }
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int tile = i / 4, e = i % 4, own = 2 * tile + e % 2;
      const float decay = s.decays[0][place(own)];
      x[tile][e] = (e < 2 ? values[own].x : values[own].y) - decay * x[tile][e];
      out[tile][e] *= decay;
    }
    load_values(chunk + 1);
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      if (i / 4 <= i % 4) ptx::mma_tf32(delta[i % 4], x[i / 4], two(s.matrices[0][i % 4 * 8 + g], i / 4));
    }
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      if (i / 4 <= i % 4) ptx::mma_tf32(out[i % 4], delta[i / 4], two(s.matrices[1][i % 4 * 8 + g], i / 4));
    }
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) delta[i / 4][i % 4] *= s.decays[1][place(i / 4 * 2 + i % 2)];
    MORAINE_UNROLL
    for (int i = 0; i < 4 * key_tiles; ++i) state[i / 4][i % 4] *= s.decays[0][n - 1];
    MORAINE_UNROLL
    for (int i = 0; i < 4 * key_tiles; ++i) {
      const int tile = i / key_tiles;
      const std::uint32_t* key = s.heads[1] + s.line(8 * tile) + s.line(2 * t) + i % key_tiles * 8 + g;
      ptx::mma_tf32(state[i % key_tiles], delta[tile], {key[0], key[s.line(1)]});
    }
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int row = chunk * n + place(i);
      auto* to = reinterpret_cast<float2*>(op.out + (at(row, op.shape.value_heads) + head) * delta_size + column);
      if (row < op.batch.rows) *to = {out[i / 2][i % 2], out[i / 2][2 + i % 2]};
    }
  }
  MORAINE_UNROLL
  for (int i = 0; i < 2 * key_tiles; ++i)
    stored[place(i) * delta_size / 2] = {state[i / 2][i % 2], state[i / 2][2 + i % 2]};
}

}  // namespace moraine::detail::cuda
