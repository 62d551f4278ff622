// The hyper-connections of a step in two kernels. Tensor cores take all 8 rows for the price of one. A stream's norm
// is only a factor, so the first kernel multiplies before it is known, and the second applies it.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/cuda/warp/store.cuh"
#include "moraine/cuda/warp/streams.cuh"

namespace moraine::detail::cuda {

/// Four values of one stream, before and after the block's output is added.
struct stream_update {
  quad before{}, delta{};

  __device__ __forceinline__ void load(const op::add_norm& op, int row, int stream, int column) {
    if (!op.replace) before = quad::load(op.residual + at(row * op.streams + stream, op.width) + column);
    if (op.delta) delta = quad::load(op.delta + at(row, op.width) + column);
  }

  __device__ __forceinline__ quad after(float gate) const { return before + delta * gate; }
};

/// A warp takes 128 columns. It writes nothing but the workspace, since other blocks still read the residual.
MORAINE_KERNEL void __launch_bounds__(op::read_streams::most_width / 8) project_streams_kernel(op::read_streams op) {
  using shape = read_streams_shape;
  constexpr int most_warps = op::read_streams::most_width / 256, together = 4;
  __shared__ float of_warp[most_warps][max_step_rows][16];
  const op::add_norm& norm = op.norm;
  const int stream = blockIdx.y / 2, start = blockIdx.y % 2 * (norm.width / 2) + warp_id() * 128;
  const int lane = lane_id(), g = lane / 4, t = lane % 4, rank = op.down.rows;
  const bool injects = blockIdx.x == gridDim.x - 1;

  // Any order of columns will do if both operands have it, so a thread takes 8 that are adjacent.
  packed_bytes<16> weights[4][2] = {};
  const std::byte* matrix = injects ? op.inject.data : op.down.data + 32 * at(blockIdx.x, op.down.columns);
  MORAINE_UNROLL
  for (int i = 0; i < 8; ++i) {
    const int row = g + i % 2 * 8, column = stream * norm.width + start + i / 2 * 32 + 8 * t;
    if (!injects || row < op.inject.rows)
      weights[i / 2][i % 2] = ptx::load_weights<16>(matrix + 2 * (at(row, op.down.columns) + column));
  }
  const quad gain = quad::load(norm.gain + stream * norm.width + start + 4 * lane);
  ptx::await_earlier();

  // Lane r has the gate and the squares of row r.
  const float inject = norm.delta && norm.inject && lane < norm.rows ? norm.inject[lane * op.streams + stream] : 0;
  float own_squares = 0, own_gate = 0;
  std::byte* inputs = ptx::dynamic_shared<std::byte>() + warp_id() * norm.rows * shape::token_stride;
  MORAINE_NO_UNROLL
  for (int first = 0; first < norm.rows; first += together) {
    stream_update updates[together];
    MORAINE_UNROLL
    for (int i = 0; i < together; ++i) {
      if (first + i < norm.rows) updates[i].load(norm, first + i, stream, start + 4 * lane);
    }
    own_gate = 2 * sigmoid(inject / op.streams) * norm.scale;
    MORAINE_UNROLL
    for (int i = 0; i < together; ++i) {
      if (first + i >= norm.rows) break;
      const quad x = updates[i].after(__shfl_sync(all_lanes, own_gate, first + i));
      store_bf16(inputs + (first + i) * shape::token_stride + 8 * lane, x * gain);
      const float squares = injects ? lane_sum((x * x).sum()) : 0;
      if (lane == first + i) own_squares = squares;
    }
  }
  __syncwarp();

  float sums[4] = {};
  MORAINE_UNROLL
  for (int step = 0; step < 4; ++step) {
    packed_bytes<16> x{};
    if (g < norm.rows) x = *reinterpret_cast<packed_bytes<16>*>(inputs + g * shape::token_stride + 64 * step + 16 * t);
    const auto& [upper, lower] = weights[step];
    ptx::mma_bf16(sums, {upper[0], lower[0], upper[1], lower[1]}, x[0], x[1]);
    ptx::mma_bf16(sums, {upper[2], lower[2], upper[3], lower[3]}, x[2], x[3]);
  }
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) of_warp[warp_id()][2 * t + i % 2][g + i / 2 * 8] = sums[i];
  __syncwarp();
  if (injects && lane < norm.rows) {
    of_warp[warp_id()][lane][shape::squares_place] = own_squares;
    of_warp[warp_id()][lane][shape::gate_place] = warp_id() == 0 ? own_gate : 0;
  }
  __syncthreads();

  auto* records = reinterpret_cast<float*>(op.workspace);
  for (int item = threadIdx.x; item < norm.rows * 16; item += blockDim.x) {
    float sum = 0;
    MORAINE_UNROLL
    for (int warp = 0; warp < most_warps; ++warp)
      sum += warp * 256 < norm.width ? of_warp[warp][item / 16][item % 16] : 0;
    records[(item / 16 * shape::slices + blockIdx.y) * shape::record_floats(rank) + blockIdx.x * 16 + item % 16] = sum;
  }
}

/// Its rows of `up` wait in shared memory, which leaves the registers to the kernels before and after it.
MORAINE_KERNEL void __launch_bounds__(read_streams_shape::mix_threads, 2) gate_streams_kernel(op::read_streams op) {
  using shape = read_streams_shape;
  __shared__ alignas(16) float gates[max_step_rows][shape::mix_rows + 4];
  static_assert((shape::mix_rows + max_step_rows) * shape::line_bytes(op::read_streams::most_rank) + sizeof gates <=
                shared_limit(86));
  const op::add_norm& norm = op.norm;
  const int rank = op.down.rows, stride = shape::line_bytes(rank), lane = lane_id();
  std::byte* rows = ptx::dynamic_shared<std::byte>();  // (streams, 32) lines, then a line for each row of the step
  std::byte* inputs = rows + shape::mix_rows * stride;
  // Four threads share a line.
  static_assert(shape::mix_threads == 4 * shape::mix_rows);
  const int line = threadIdx.x / 4;
  const std::byte* from =
      op.up.data + 2 * at(line / group_size * norm.width + blockIdx.x * group_size + line % group_size, rank);
  MORAINE_UNROLL
  for (int i = 0; i < op::read_streams::most_rank / 32; ++i) {
    const int offset = 64 * i + threadIdx.x % 4 * 16;
    if (32 * i < rank) ptx::start_weight_copy(rows + line * stride + offset, from + offset);
  }

  // The last warps each finish a row, with 8 lanes for each stream. The first ones begin with the narrow vectors.
  const int own_row = shape::mix_threads / warp_size - 1 - warp_id();
  const int stream = lane / 8, column = blockIdx.x * group_size + lane % 8 * 4;
  const quad gain = quad::load(norm.gain + stream * norm.width + column);
  ptx::await_earlier();
  quad normed{};
  if (own_row < norm.rows) {
    const stream_records records(op, own_row);
    stream_update update;
    update.load(norm, own_row, stream, column);
    const quad x = update.after(records.gate(stream));
    normed = x * records.inverse_rms(norm, stream) * gain;
    x.store(norm.residual + at(own_row * op.streams + stream, norm.width) + column);
  }
  constexpr int quads = op::read_streams::most_rank / 4 + 1;
  for (int item = threadIdx.x; item < norm.rows * quads; item += shape::mix_threads) {
    const int row = item / quads, index = item % quads * 4;
    if (index > rank) continue;
    const quad sum = stream_records(op, row).product(norm, index);
    if (index < rank) {
      store_bf16(inputs + row * stride + 2 * index, silu(sum * (1.0F / op.streams)));
    } else if (blockIdx.x == 0 && op.inject.rows > 0) {
      sum.store(op.gates + row * op.streams);
    }
  }
  ptx::await_all_copies();

  if (warp_id() < shape::mix_rows / 16) {
    const int g = lane / 4, t = lane % 4;
    const std::byte* own_rows = rows + (16 * warp_id() + lane % 16) * stride + lane / 16 * 16;
    const auto* own_input = reinterpret_cast<const std::uint32_t*>(inputs + min(g, norm.rows - 1) * stride) + t;
    float sums[2][4] = {};
    MORAINE_UNROLL_4
    for (int k = 0; k < rank; k += 32) {
      MORAINE_UNROLL
      for (int i = 0; i < 2; ++i) {
        std::uint32_t a[4];
        ptx::load_fragments(a, own_rows + 2 * k + 32 * i);
        ptx::mma_bf16(sums[i], a, own_input[k / 2 + 8 * i], own_input[k / 2 + 8 * i + 4]);
      }
    }
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) gates[2 * t + i % 2][16 * warp_id() + g + i / 2 * 8] = sums[0][i] + sums[1][i];
  }
  __syncthreads();

  if (own_row >= norm.rows) return;
  quad mixed = sigmoid(quad::load(&gates[own_row][4 * lane])) * normed;
  MORAINE_UNROLL
  for (float& each : mixed.v) each = lane_sum<warp_size, 8>(each) / op.streams;
  if (lane < 8) store_activations(op.out, at(own_row, norm.width) + column, mixed);
}

}  // namespace moraine::detail::cuda
