// The second kernel of `op::delta_span`: takes the state from chunk to chunk.
#pragma once

#include "moraine/cuda/block/delta_records.cuh"

namespace moraine::detail::cuda {

/// Q is only needed at a chunk's start, so one buffer does. That lets a GeForce card's multiprocessor hold three
/// blocks.
struct walk_stages {
  chunk_head queries, keys[2];
  chunk_record records[2];

  template <class Part>
  __device__ __forceinline__ static void start_copy(Part& to, const Part& from) {
    constexpr int units = sizeof(Part) / 16, threads = delta_chunk_shape::warps * warp_size;
    MORAINE_UNROLL
    for (int first = 0; first < units; first += threads) {
      if (const int i = first + threadIdx.x; first + threads <= units || i < units)
        ptx::start_copy(reinterpret_cast<uint4*>(&to) + i, reinterpret_cast<const uint4*>(&from) + i);
    }
  }
};
static_assert(sizeof(walk_stages) == delta_chunk_shape::walk_bytes);

/// Two results, each of 8 columns, as the `a` operand of the next product.
__device__ __forceinline__ void chain(std::uint32_t (&a)[4], const float (&low)[4], const float (&high)[4]) {
  MORAINE_UNROLL
  for (int i = 0; i < 2; ++i) {
    a[i] = ptx::two_f16(low[2 * i], low[2 * i + 1]);
    a[2 + i] = ptx::two_f16(high[2 * i], high[2 * i + 1]);
  }
}

/// sums += in * the triangle's transpose
__device__ __forceinline__ void add_triangle(float (&sums)[4][4], const float (&in)[4][4], const chunk_triangle& by) {
  std::uint32_t a[2][4];
  chain(a[0], in[0], in[1]);
  chain(a[1], in[2], in[3]);
  MORAINE_UNROLL
  for (int square = 0; square < by.count; ++square) {
    const packed_bytes<16> b = by.squares[square][lane_id()];
    MORAINE_UNROLL
    for (int half = 0; half < 2; ++half)
      ptx::mma_f16(sums[2 * by.row(square) + half], a[by.column(square)], b[half], b[2 + half]);
  }
}

/// A warp keeps 16 columns of the state, transposed, as tensor-core results. Every product then chains in registers.
/// Element e of a fragment belongs to column 2g + e / 2 of those, and to key or token 2t + e % 2 of its eight.
MORAINE_KERNEL void __launch_bounds__(delta_chunk_shape::warps* warp_size, 3) delta_walk_kernel(op::delta_span op) {
  ptx::await_earlier();
  using shape = delta_chunk_shape;
  constexpr int n = shape::tokens, key_tiles = delta_size / 8;
  walk_stages& shared = *ptx::dynamic_shared<walk_stages>();
  const batch_view& batch = op.prepare.batch;
  const int head = blockIdx.y, key_head = op.prepare.shape.key_head(head), chunks = ceil_div(batch.rows, n);
  const int t = lane_id() % 4, column = (blockIdx.x * shape::warps + warp_id()) * 16 + lane_id() / 4 * 2;
  const auto place = [&](int i) { return i / 2 * 8 + 2 * t + i % 2; };

  std::uint32_t values[8];
  const auto start_most = [&](int chunk) {
    const chunk_memory from(op, chunk);
    shared.start_copy(shared.keys[chunk % 2], from.heads[2 * key_head + 1]);
    shared.start_copy(shared.records[chunk % 2], from.records[head]);
    ptx::prefetch_to_l2(from.heads[2 * key_head].bytes +
                        threadIdx.x * (sizeof(chunk_head) / (shape::warps * warp_size)));
  };
  const auto start_rest = [&](int chunk) {
    const chunk_memory from(op, chunk);
    shared.start_copy(shared.queries, from.heads[2 * key_head]);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i)
      values[i] = *reinterpret_cast<const std::uint32_t*>(from.values[head][place(i)] + column);
    if (chunk + 1 < chunks) ptx::prefetch_to_l2(chunk_memory(op, chunk + 1).values[head][lane_id()] + column);
  };
  start_most(0);
  start_rest(0);
  auto* stored =
      reinterpret_cast<float2*>(op.state.of(batch.info[0].sequence) + at(head, delta_size * delta_size) + column);
  float state[key_tiles][4];
  MORAINE_UNROLL
  for (int i = 0; i < 2 * key_tiles; ++i) {
    const float2 both = stored[place(i) * delta_size / 2];
    state[i / 2][i % 2] = both.x;
    state[i / 2][2 + i % 2] = both.y;
  }

  MORAINE_NO_UNROLL
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const chunk_head& keys = shared.keys[chunk % 2];
    const chunk_record& record = shared.records[chunk % 2];
    ptx::await_all_copies();
    if (chunk + 1 < chunks) start_most(chunk + 1);

    float x[4][4] = {}, out[4][4] = {}, delta[4][4] = {};
    std::uint32_t a[4], b[4];
    MORAINE_UNROLL
    for (int d = 0; d < key_tiles / 2; ++d) {
      chain(a, state[2 * d], state[2 * d + 1]);
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i) {
        auto& sums = i < 2 ? x : out;
        ptx::load_fragments(b, (i < 2 ? keys : shared.queries).square(i % 2, d));
        ptx::mma_f16(sums[i % 2 * 2], a, b[0], b[2]);
        ptx::mma_f16(sums[i % 2 * 2 + 1], a, b[1], b[3]);
      }
    }
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int tile = i / 4, e = i % 4, own = 2 * tile + e % 2;
      const float decay = record.decays[place(own)];
      x[tile][e] = from_f16(values[own] >> e / 2 * 16) - decay * x[tile][e];
      out[tile][e] *= decay * record.read_lift;
    }
    __syncthreads();
    if (chunk + 1 < chunks) start_rest(chunk + 1);

    add_triangle(delta, x, record.solved);
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) delta[i / 4][i % 4] *= 1 / record.solved_lift;
    add_triangle(out, delta, record.read);
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      delta[i / 4][i % 4] *= record.fades[place(i / 4 * 2 + i % 2)];
      out[i / 4][i % 4] *= 1 / record.read_lift;
    }
    MORAINE_UNROLL
    for (int i = 0; i < 4 * key_tiles; ++i) state[i / 4][i % 4] *= record.decays[n - 1];
    MORAINE_UNROLL
    for (int half = 0; half < 2; ++half) {
      chain(a, delta[2 * half], delta[2 * half + 1]);
      MORAINE_UNROLL
      for (int d = 0; d < key_tiles / 2; ++d) {
        ptx::load_transposed_fragments(b, keys.square(half, d));
        ptx::mma_f16(state[2 * d], a, b[0], b[1]);
        ptx::mma_f16(state[2 * d + 1], a, b[2], b[3]);
      }
    }
    const int width = op.prepare.shape.value_heads * delta_size;
    auto* to = reinterpret_cast<std::uint32_t*>(op.out + at(chunk * n, width) + head * delta_size + column);
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (chunk * n + place(i) < batch.rows)
        to[place(i) * (width / 2)] = ptx::two_f16(out[i / 2][i % 2], out[i / 2][2 + i % 2]);
    }
  }
  MORAINE_UNROLL
  for (int i = 0; i < 2 * key_tiles; ++i)
    stored[place(i) * delta_size / 2] = {state[i / 2][i % 2], state[i / 2][2 + i % 2]};
}

}  // namespace moraine::detail::cuda
