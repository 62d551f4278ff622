// The first kernel of `op::delta_span`: the convolution, and all else that does not depend on the state.
#pragma once

#include "moraine/cuda/block/delta_records.cuh"
#include "moraine/cuda/device/delta.cuh"
#include "moraine/cuda/warp/scan.cuh"

namespace moraine::detail::cuda {

/// A warp convolves one head of a quarter of the chunk, and gives `take` each token with this lane's four values in
/// F16. Tokens past the end read the last one. With no decay and a beta of zero, they change nothing.
template <bool Bf16, class Take>
__device__ __forceinline__ void convolve_quarter(const op::delta_span& op, int chunk, int head, Take take) {
  using shape = delta_chunk_shape;
  constexpr int rows = shape::tokens / shape::warps, taps = op::delta_span::taps;
  const op::delta_prepare& from = op.prepare;
  const int channel = head * delta_size + 4 * lane_id(), channels = from.shape.channels();
  const int first = chunk * shape::tokens + warp_id() * rows;
  quad inputs[taps - 1 + rows], weights[4];
  MORAINE_UNROLL
  for (int i = 0; i < taps - 1 + rows; ++i) {
    const std::int64_t index = at(min(max(first + i - (taps - 1), 0), from.batch.rows - 1), channels) + channel;
    inputs[i] = Bf16 ? quad::load_bf16(op.bf16_in + index) : quad::load(from.in + index);
  }
  MORAINE_UNROLL
  for (int i = 0; i < taps - 1 && first == 0; ++i)
    inputs[i] = quad::load(from.history.of(from.batch.info[0].sequence) + at(i, channels) + channel);
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) weights[i] = quad::load(from.weights + at(channel + i, taps));
  MORAINE_UNROLL
  for (int row = 0; row < rows; ++row) {
    quad sum{};
    MORAINE_UNROLL
    for (int i = 0; i < 4 * taps; ++i) sum.v[i % 4] += weights[i % 4].v[i / 4] * inputs[row + i / 4].v[i % 4];
    sum = activated_head(from, head, sum);
    take(warp_id() * rows + row, uint2{ptx::two_f16(sum.v[0], sum.v[1]), ptx::two_f16(sum.v[2], sum.v[3])});
  }
}

using chunk_square = float[delta_chunk_shape::tokens][delta_chunk_shape::tokens + 8];

/// For one warp and one value head, whose Q and K are in `heads`. A lane has the gate of its token.
__device__ __forceinline__ void solve_chunk(const chunk_head (&heads)[2], op::delta_gate gate, chunk_square& lower,
                                            chunk_record& out) {
  using triangle = chunk_triangle;
  constexpr int n = delta_chunk_shape::tokens;
  const int lane = lane_id(), g = lane / 4, t = lane % 4;
  float products[2][triangle::count][2][4] = {};  // (Q K' and K K', square, 8 columns, fragment)
  MORAINE_UNROLL
  for (int d = 0; d < delta_size / 16; ++d) {
    std::uint32_t a[2][2][4];  // (Q and K, 16 tokens)
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) ptx::load_fragments(a[i / 2][i % 2], heads[i / 2].square(i % 2, d));
    MORAINE_UNROLL
    for (int i = 0; i < 4 * triangle::count; ++i) {
      const int square = i / 4, which = i / 2 % 2, half = i % 2;
      const auto& keys = a[1][triangle::column(square)];
      ptx::mma_f16(products[which][square][half], a[which][triangle::row(square)], keys[half], keys[2 + half]);
    }
  }

  // A strong decay is cut to one that still erases everything, so that later differences keep their digits.
  const float total = lane_prefix_sum(fmaxf(gate.log_decay, -50));
  out.decays[lane] = expf(total);
  out.fades[lane] = expf(__shfl_sync(all_lanes, total, n - 1) - total);
  // Word w of a square has two neighbours in a row.
  const auto row_of = [&](int square, int w) { return 16 * triangle::row(square) + w % 2 * 8 + g; };
  const auto column_of = [&](int square, int w) { return 16 * triangle::column(square) + w / 2 * 8 + 2 * t; };
  MORAINE_UNROLL
  for (int square = 0; square < triangle::count; ++square) {
    packed_bytes<16> read;
    MORAINE_UNROLL
    for (int w = 0; w < 4; ++w) {
      const int i = row_of(square, w), j = column_of(square, w);
      const float until = __shfl_sync(all_lanes, total, i), beta = __shfl_sync(all_lanes, gate.beta, i);
      const auto decay = [&](int from) {
        const float difference = until - __shfl_sync(all_lanes, total, from);
        return from <= i ? __expf(difference) : 0;
      };
      const float left = decay(j), right = decay(j + 1);
      const float *qk = products[0][square][w / 2] + w % 2 * 2, *kk = products[1][square][w / 2] + w % 2 * 2;
      read.word[w] = ptx::two_f16(left * qk[0] * out.read_lift, right * qk[1] * out.read_lift);
      *reinterpret_cast<float2*>(&lower[i][j]) = {beta * left * kk[0], beta * right * kk[1]};
    }
    out.read.squares[square][lane] = read;
  }
  __syncwarp();

  float column[n];  // Of the inverse, by forward substitution: a lane solves its own.
  MORAINE_UNROLL
  for (int i = 0; i < n; ++i) {
    column[i] = i == lane ? 1 : 0;
    MORAINE_UNROLL
    for (int j = 0; j < i; ++j) column[i] -= lower[i][j] * column[j];
  }
  __syncwarp();
  MORAINE_UNROLL
  for (int i = 0; i < n; ++i) lower[i][lane] = column[i] * (gate.beta * out.solved_lift);
  __syncwarp();
  MORAINE_UNROLL
  for (int square = 0; square < triangle::count; ++square) {
    packed_bytes<16> solved;
    MORAINE_UNROLL
    for (int w = 0; w < 4; ++w) {
      const auto two = *reinterpret_cast<const float2*>(&lower[row_of(square, w)][column_of(square, w)]);
      solved.word[w] = ptx::two_f16(two.x, two.y);
    }
    out.solved.squares[square][lane] = solved;
  }
  __syncwarp();
}

/// A block has one chunk of a key head, and of the value heads that share it.
template <bool Bf16>
__global__ void __launch_bounds__(delta_chunk_shape::warps* warp_size, 4) delta_solve_kernel(op::delta_span op) {
  ptx::await_earlier();
  using shape = delta_chunk_shape;
  __shared__ chunk_head heads[2];
  const op::delta_shape& sizes = op.prepare.shape;
  const int key_head = blockIdx.x, chunk = blockIdx.y, lane = lane_id();
  const int each = ceil_div(sizes.value_heads - key_head, sizes.key_heads);
  const auto value_head = [&](int i) { return sizes.grouped ? key_head * each + i : key_head + i * sizes.key_heads; };
  const chunk_memory out(op, chunk);

  MORAINE_NO_UNROLL
  for (int i = 0; i < 2 + each; ++i) {
    const int head = i < 2 ? i * sizes.key_heads + key_head : 2 * sizes.key_heads + value_head(i - 2);
    convolve_quarter<Bf16>(op, chunk, head, [&](int token, uint2 four) {
      if (i < 2) {
        const int place = chunk_head::lines::place(token, lane / 2) + lane % 2 * 8;
        *reinterpret_cast<uint2*>(heads[i].bytes + place) = four;
        *reinterpret_cast<uint2*>(out.heads[2 * key_head + i].bytes + place) = four;
      } else {
        reinterpret_cast<uint2*>(out.values[value_head(i - 2)][token])[lane] = four;
      }
    });
  }
  __syncthreads();
  MORAINE_NO_UNROLL
  for (int i = warp_id(), row = chunk * shape::tokens + lane; i < each; i += shape::warps) {
    solve_chunk(heads, row < op.prepare.batch.rows ? prepared_gate(op.prepare, row, value_head(i)) : op::delta_gate{},
                ptx::dynamic_shared<chunk_square>()[warp_id()], out.records[value_head(i)]);
  }
}
static_assert(sizeof(chunk_square) == delta_chunk_shape::square_bytes);

}  // namespace moraine::detail::cuda
