// The hyper-connections of a step in two kernels. Tensor cores take all 8 rows for the price of one. A stream's norm
// is only a factor, so the first kernel multiplies before it is known, and the second applies it.
#pragma once

#include "moraine/cuda/warp/bf16_tiles.cuh"
#include "moraine/cuda/warp/store.cuh"
#include "moraine/cuda/warp/streams.cuh"

namespace moraine::detail::cuda {

/// A block has 32 rows of `down`, or those of `inject`, and a warp 128 columns of them. It writes nothing but the
/// workspace, since other blocks still read the residual.
template <layout_id Layout>
__global__ void __launch_bounds__(op::read_streams::most_width / 8, 2) project_streams_kernel(op::read_streams op) {
  using shape = read_streams_shape;
  using tiles = bf16_tiles<Layout>;
  const op::add_norm& norm = op.norm;
  const int stream = blockIdx.y / 2, start = blockIdx.y % 2 * (norm.width / 2) + warp_id() * 128;
  const int lane = lane_id(), g = lane / 4, t = lane % 4, rank = op.down.rows;
  const bool injects = blockIdx.x == gridDim.x - 1;
  // A warp's line for a row holds the residual and the block's output, then the product's input, then its sums.
  const auto line = [&](int warp, int row) {
    return ptx::dynamic_shared<std::byte>() + (warp * norm.rows + row) * shape::token_stride;
  };
  const auto own_quads = [&](int row) { return reinterpret_cast<quad*>(line(warp_id(), row)) + lane; };
  const auto sums_of = [&](int warp, int row) { return reinterpret_cast<float*>(line(warp, row)); };

  packed_bytes<16> weights[4][4] = {};  // (32 columns, 8 rows)
  const int first_tile = (stream * norm.width + start) / 32;
  if (injects) {
    MORAINE_UNROLL
    for (int i = 0; i < 4 && g < op.inject.rows; ++i)
      weights[i][0] = bf16_tiles<layout_id::rows>::load(op.inject, 0, first_tile + i);
  } else {
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i)
      weights[i / 4][i % 4] = tiles::load(op.down, 4 * blockIdx.x + i % 4, first_tile + i / 4);
  }
  const float scale = op.down.scale && !injects ? *op.down.scale : 1;
  const quad gain = quad::load(norm.gain + stream * norm.width + start + 4 * lane);
  ptx::await_earlier();

  // Lane r has the gate and the squares of row r.
  const float inject = norm.delta && norm.inject && lane < norm.rows ? norm.inject[lane * op.streams + stream] : 0;
  MORAINE_NO_UNROLL
  for (int row = 0, column = start + 4 * lane; row < norm.rows; ++row) {
    if (!norm.replace)
      ptx::start_copy(own_quads(row), norm.residual + (row * op.streams + stream) * norm.width + column);
    if (norm.delta) ptx::start_copy(own_quads(row) + warp_size, norm.delta + row * norm.width + column);
  }
  ptx::close_copy_group();
  if (!injects) {
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) weights[i / 4][i % 4] = tiles::in_bf16(weights[i / 4][i % 4]);
  }
  const float own_gate = 2 * sigmoid(inject / op.streams) * norm.scale;
  float own_squares = 0;
  ptx::await_copies<0>();
  MORAINE_NO_UNROLL
  for (int row = 0; row < norm.rows; ++row) {
    const quad before = norm.replace ? quad{} : *own_quads(row),
               delta = norm.delta ? own_quads(row)[warp_size] : quad{};
    const quad x = before + delta * __shfl_sync(all_lanes, own_gate, row);
    __syncwarp();
    store_bf16(line(warp_id(), row) + 8 * lane, x * gain);
    const float squares = injects ? lane_sum((x * x).sum()) : 0;
    if (lane == row) own_squares = squares;
  }
  __syncwarp();

  float sums[2][4] = {};
  MORAINE_UNROLL
  for (int step = 0; step < 4; ++step) {
    const auto x = reinterpret_cast<packed_bytes<16>*>(line(warp_id(), min(g, norm.rows - 1)))[4 * step + t];
    MORAINE_UNROLL
    for (int m = 0; m < 2; ++m) add_tiles(sums[m], weights[step][2 * m], weights[step][2 * m + 1], x);
  }
  __syncwarp();
  MORAINE_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (const int row = 2 * t + i % 2; row < norm.rows)
      sums_of(warp_id(), row)[i / 2 * 8 + g] = sums[i / 4][i % 4] * scale;
  }
  __syncwarp();
  if (injects && lane < norm.rows) {
    sums_of(warp_id(), lane)[shape::squares_place] = own_squares;
    sums_of(warp_id(), lane)[shape::gate_place] = warp_id() == 0 ? own_gate : 0;
  }
  __syncthreads();

  auto* records = reinterpret_cast<float*>(op.workspace);
  const int warps = blockDim.x / warp_size, place = blockIdx.x * warp_size + lane;
  MORAINE_NO_UNROLL
  for (int row = warp_id(); row < norm.rows && place < shape::record_floats(rank); row += warps) {
    float sum = 0;
    MORAINE_UNROLL
    for (int warp = 0; warp < op::read_streams::most_width / 256; ++warp)
      sum += warp < warps ? sums_of(warp, row)[lane] : 0;
    records[(row * shape::slices + blockIdx.y) * shape::record_floats(rank) + place] = sum;
  }
}

/// A warp has 16 rows of `up`, and every other tile of them. Some wait in registers and the rest in shared memory, so
/// that a GeForce card's multiprocessor holds two blocks.
template <layout_id Layout>
__global__ void __launch_bounds__(read_streams_shape::mix_threads, 2) gate_streams_kernel(op::read_streams op) {
  using shape = read_streams_shape;
  using tiles = bf16_tiles<Layout>;
  constexpr int steps = shape::mix_steps, held_steps = shape::held_steps(Layout), bands = shape::mix_rows / 16;
  constexpr int warp_bytes = shape::warp_bytes(Layout), tile_bytes = warp_bytes / (steps - held_steps) / 2;
  const op::add_norm& norm = op.norm;
  const int rank = op.down.rows, stride = shape::line_bytes(rank), lane = lane_id();
  const auto room_of = [](int warp) { return ptx::dynamic_shared<std::byte>() + warp * warp_bytes; };
  const auto waiting = [&](int step, int h) { return (2 * (step - held_steps) + h) * tile_bytes; };
  std::byte* target = ptx::weight_target(warp_id() * warp_bytes + 16 * lane);
  const auto tile_of = [](int step) { return 2 * step + warp_id() / bands; };
  std::byte* inputs = room_of(shape::mix_threads / warp_size);
  const int band = (warp_id() % bands / 2 * norm.width + blockIdx.x * group_size) / 8 + warp_id() % 2 * 2;
  packed_bytes<16> held[held_steps][2];
  MORAINE_UNROLL
  for (int i = 0; i < 2 * steps; ++i) {
    const int step = i / 2, h = i % 2, tile = min(tile_of(step), rank / 32 - 1);
    if (step < held_steps) {
      held[step][h] = tiles::load(op.up, band + h, tile);
    } else {
      tiles::start_copy(target + waiting(step, h), op.up, band + h, tile);
    }
  }
  const float scale = op.up.scale ? *op.up.scale : 1;

  // The last warps each finish a row, with 8 lanes for each stream. The first ones begin with the narrow vectors.
  const int own_row = shape::mix_threads / warp_size - 1 - warp_id();
  const int stream = lane / 8, column = blockIdx.x * group_size + lane % 8 * 4;
  const quad gain = quad::load(norm.gain + stream * norm.width + column);
  ptx::await_earlier();
  quad normed{};
  if (own_row < norm.rows) {
    const stream_records records(op, own_row);
    float* residual = norm.residual + (own_row * op.streams + stream) * norm.width + column;
    const quad before = norm.replace ? quad{} : quad::load(residual);
    const quad delta = norm.delta ? quad::load(norm.delta + own_row * norm.width + column) : quad{};
    const quad x = before + delta * records.gate(stream);
    normed = x * records.inverse_rms(norm, stream) * gain;
    x.store(residual);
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

  const int g = lane / 4, t = lane % 4;
  const auto* own_input = reinterpret_cast<const packed_bytes<16>*>(inputs + min(g, norm.rows - 1) * stride) + t;
  float sums[4] = {};
  MORAINE_UNROLL
  for (int step = 0; step < steps && 32 * tile_of(step) < rank; ++step) {
    const auto weights = [&](int h) {
      return tiles::in_bf16(step < held_steps ? held[min(step, held_steps - 1)][h]
                                              : tiles::copied(room_of(warp_id()) + waiting(step, h)));
    };
    add_tiles(sums, weights(0), weights(1), own_input[4 * tile_of(step)]);
  }
  // The sums take the place of the weights.
  const auto sums_of = [&](int warp, int row) { return reinterpret_cast<float*>(room_of(warp)) + 20 * row; };
  __syncwarp();
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) sums_of(warp_id(), 2 * t + i % 2)[g + i / 2 * 8] = sums[i];
  __syncthreads();

  if (own_row >= norm.rows) return;
  const quad gate = quad::load(sums_of(g, own_row) + 4 * t) + quad::load(sums_of(bands + g, own_row) + 4 * t);
  quad mixed = sigmoid(gate * scale) * normed;
  MORAINE_UNROLL
  for (float& each : mixed.v) each = lane_sum<warp_size, 8>(each) / op.streams;
  if (lane < 8) store_activations(op.out, at(own_row, norm.width) + column, mixed);
}

}  // namespace moraine::detail::cuda
