// The hyper-connections of a prompt's batch. The residual is read twice and written once, and nothing else of its size
// reaches memory. As in a step, the first kernel multiplies before the norm is known.
#pragma once

#include "moraine/cuda/warp/bf16_tiles.cuh"
#include "moraine/cuda/warp/store.cuh"
#include "moraine/cuda/warp/streams.cuh"

namespace moraine::detail::cuda {

__device__ __forceinline__ quad unpacked(packed_quad packed) {
  quad x;
  packed.unpack(x.v);
  return x;
}

MORAINE_KERNEL void repack_kernel(op::repack op) {
  ptx::await_earlier();
  const std::int64_t index = thread_in_grid();
  if (4 * index >= at(op.rows, op.columns)) return;
  if (!op.packs) return unpacked(op.packed[index]).store(op.values + 4 * index);
  op.packed[index] = packed_quad::of(quad::load(op.values + 4 * index).v);
}

/// What the second kernel leaves after the records.
struct narrow_rows {
  float* inverse_rms;     // (rows, streams)
  std::uint16_t* values;  // (rows, rank), in BF16

  __device__ __forceinline__ explicit narrow_rows(const op::read_streams& op)
      : inverse_rms(reinterpret_cast<float*>(op.workspace) + read_streams_shape::all_record_floats(op)),
        values(reinterpret_cast<std::uint16_t*>(inverse_rms + at(op.norm.rows, op.streams))) {}
};

/// A block updates half a stream of its rows, 32 columns at a time, and multiplies it by `down` and `inject`.
/// A warp has 32 of the rows and a quarter of `down`.
template <int Rows>
__global__ void __launch_bounds__(4 * Rows, 128 / Rows) project_batch_kernel(op::read_streams op) {
  using shape = streams_batch_shape;
  constexpr int most_rank = op::read_streams::most_rank, tiles = most_rank / 32, first_input = shape::first_input;
  constexpr int threads = 4 * Rows;
  auto* stages = ptx::dynamic_shared<uint4[first_input + Rows][4]>();
  quad* deltas = reinterpret_cast<quad*>(stages + 2) + threadIdx.x;
  packed_quad* olds = reinterpret_cast<packed_quad*>(deltas - threadIdx.x + 2 * threads) + threadIdx.x;
  // Shuffling a line's pieces keeps shared memory free of conflicts. Its copy is one request only if they stay
  // together.
  const auto piece = [&](int done, int line, int index) { return &stages[done / 32 % 2][line][index ^ line / 2 % 4]; };
  const op::add_norm& norm = op.norm;
  const int stream = blockIdx.x / 2, columns = norm.width / 2, start = blockIdx.x % 2 * columns;
  const int first_row = blockIdx.y * Rows, rank = op.down.rows, lane = lane_id();

  const auto start_weights = [&](int done) {
    const int line = threadIdx.x / 4, column = stream * norm.width + start + done + threadIdx.x % 4 * 8;
    uint4* to = piece(done, line, threadIdx.x % 4);
    MORAINE_UNROLL
    for (int i = 0; i < most_rank; i += threads / 4) {
      if (line + i < rank) ptx::start_copy(to + 4 * i, op.down.data + 2 * ((line + i) * op.down.columns + column));
    }
    if (line < op.inject.rows)
      ptx::start_copy(to + 4 * most_rank, op.inject.data + 2 * (line * op.down.columns + column));
    ptx::close_copy_group();
  };
  ptx::await_earlier();

  // Eight threads update each of two rows.
  const int own_line = threadIdx.x / 8, own_column = threadIdx.x % 8 * 4;
  const auto own_row = [&](int i) { return first_row + own_line + Rows / 2 * i; };
  const auto residual = [&](int i) {
    return op.packed + (at(own_row(i) * op.streams + stream, norm.width) + start + own_column) / 4;
  };
  const auto start_inputs = [&](int done) {
    MORAINE_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (own_row(i) >= norm.rows || done == columns) break;
      if (!norm.replace) ptx::start_short_copy(olds + i * threads, residual(i) + done / 4);
      if (norm.delta) {
        ptx::start_copy(deltas + i * threads, norm.delta + at(own_row(i), norm.width) + start + own_column + done);
      }
    }
    ptx::close_copy_group();
  };
  MORAINE_UNROLL
  for (int i = 0; i < 2; ++i) olds[i * threads] = {}, deltas[i * threads] = {};
  start_inputs(0);
  start_weights(0);
  float gates[2], squares[2] = {};
  MORAINE_UNROLL
  for (int i = 0; i < 2; ++i) {
    const bool injects = norm.delta && norm.inject && own_row(i) < norm.rows;
    gates[i] = 2 * sigmoid((injects ? norm.inject[own_row(i) * op.streams + stream] : 0) / op.streams) * norm.scale;
  }

  const int first_token = warp_id() / 4 * 32, quarter = warp_id() % 4;
  float sums[2][tiles][4] = {}, injected[4] = {};
  MORAINE_NO_UNROLL
  for (int done = 0; done < columns; done += 32) {
    // Memory is faster with long stretches of a row.
    if (const int row = first_row + threadIdx.x / 4; done % 128 == 0 && done + 128 < columns && row < norm.rows) {
      const int ahead = start + done + 128 + threadIdx.x % 4 * 32;
      if (!norm.replace) ptx::prefetch_to_l2(op.packed + (at(row * op.streams + stream, norm.width) + ahead) / 4);
      if (norm.delta) ptx::prefetch_to_l2(norm.delta + at(row, norm.width) + ahead);
    }
    const quad gain = quad::load(norm.gain + stream * norm.width + start + done + own_column);
    ptx::await_copies<1>();
    MORAINE_UNROLL
    for (int i = 0; i < 2; ++i) {
      const quad x = unpacked(olds[i * threads]) + deltas[i * threads] * gates[i];
      if (own_row(i) < norm.rows && (norm.delta || norm.replace)) residual(i)[done / 4] = packed_quad::of(x.v);
      squares[i] += (x * x).sum();
      store_bf16(
          reinterpret_cast<uint2*>(piece(done, first_input + own_line + Rows / 2 * i, own_column / 8)) + lane % 2,
          x * gain);
    }
    start_inputs(done + 32);
    ptx::await_copies<1>();
    __syncthreads();
    if (done + 32 < columns) start_weights(done + 32);

    const auto load = [&](std::uint32_t (&to)[4], int index, int line) {
      ptx::load_fragments(to, reinterpret_cast<const std::byte*>(piece(done, line, index)));
    };
    std::uint32_t a[2][2][4], b[4];  // (16 rows, 16 columns)
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i)
      load(a[i / 2][i % 2], i % 2 * 2 + lane / 16, first_input + first_token + i / 2 * 16 + lane % 16);
    MORAINE_UNROLL
    for (int n = 0; n < tiles; ++n) {
      ptx::load_fragments(
          b, reinterpret_cast<const std::byte*>(piece(done, quarter * tiles * 8 + lane % 8, lane / 8) + 32 * n));
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i) ptx::mma_bf16(sums[i % 2][n], a[i % 2][i / 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
    }
    MORAINE_UNROLL
    for (int m = 0; m < 2; ++m) {
      if (quarter != m) continue;
      load(b, lane / 8, most_rank + lane % op.streams);
      ptx::mma_bf16(injected, a[m][0], b[0], b[1]);
      ptx::mma_bf16(injected, a[m][1], b[2], b[3]);
    }
  }

  const auto record = [&](int row) {
    return reinterpret_cast<float*>(op.workspace) +
           (at(row, read_streams_shape::slices) + blockIdx.x) * read_streams_shape::record_floats(rank);
  };
  MORAINE_UNROLL
  for (int i = 0; i < 2; ++i) {
    const float sum = lane_sum<8>(squares[i]);
    if (own_column == 0 && own_row(i) < norm.rows) record(own_row(i))[rank + read_streams_shape::squares_place] = sum;
  }
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int m = i / 2, e = i % 2 * 2, row = first_row + first_token + 8 * i + lane / 4;
    if (row >= norm.rows) break;
    auto* to = reinterpret_cast<float2*>(record(row)) + lane % 4;
    MORAINE_UNROLL
    for (int n = 0; n < tiles; ++n) {
      const int index = (quarter * tiles + n) * 8;
      if (index < rank) to[index / 2] = {sums[m][n][e], sums[m][n][e + 1]};
    }
    if (quarter == m) to[rank / 2] = {injected[e], injected[e + 1]};
  }
}

/// A thread sums four places of a row's records. The last one of a row has its gates and norms.
MORAINE_KERNEL void narrow_batch_kernel(op::read_streams op) {
  ptx::await_earlier();
  const int rank = op.down.rows;
  const own_quad own(rank + 4);
  if (own.row >= op.norm.rows) return;
  const stream_records records(op, own.row);
  const narrow_rows narrow(op);
  const quad sum = records.product(op.norm, own.column);
  if (own.column < rank)
    return store_bf16(narrow.values + at(own.row, rank) + own.column, silu(sum * (1.0F / op.streams)));
  if (op.inject.rows > 0) sum.store(op.gates + at(own.row, op.streams));
  for (int s = 0; s < op.streams; ++s) narrow.inverse_rms[own.row * op.streams + s] = records.inverse_rms(op.norm, s);
}

/// A block keeps the rows of `up` for 32 columns of all streams in shared memory, and its warps take 16 rows of the
/// batch at a time. Thread (g, t) gets columns [4t, 4t + 4) of each 16, in rows g and g + 8.
MORAINE_KERNEL void __launch_bounds__(512) gate_batch_kernel(op::read_streams op) {
  using shape = streams_batch_shape;
  constexpr int lines = read_streams_shape::mix_rows;
  const int warps = blockDim.x / warp_size;
  auto* weights = ptx::dynamic_shared<packed_bytes<16>[shape::line_units]>();
  const op::add_norm& norm = op.norm;
  const int rank = op.down.rows, g = lane_id() / 4, t = lane_id() % 4, start = blockIdx.x * group_size;
  for (int line = threadIdx.x / 4; line < lines; line += blockDim.x / 4) {
    const int column = (line & 17) | (line & 6) << 1 | (line & 8) >> 2;
    const std::byte* from = op.up.data + 2 * at(line / group_size * norm.width + start + column, rank);
    for (int unit = t; unit < rank / 8; unit += 4) ptx::start_copy(&weights[line][unit], from + 16 * unit);
  }
  ptx::await_earlier();
  ptx::await_all_copies();

  const narrow_rows narrow(op);
  for (int first = 16 * (blockIdx.y * warps + warp_id()); first < norm.rows; first += 16 * warps * gridDim.y) {
    const int rows[2] = {min(first + g, norm.rows - 1), min(first + g + 8, norm.rows - 1)};
    const auto residual = [&](int h, int s) {
      return op.packed + (at(rows[h] * op.streams + s, norm.width) + start) / 4;
    };
    // Any order of the terms will do if both operands have it, so a thread takes 8 that are adjacent.
    const auto input = [&](int h, int unit) {
      return reinterpret_cast<const packed_bytes<16>*>(narrow.values + at(rows[h], rank))[unit];
    };
    packed_bytes<16> next[2] = {input(0, t), input(1, t)};
    MORAINE_UNROLL
    for (int h = 0; h < 2; ++h) ptx::prefetch_to_l2(residual(h, t));
    float sums[lines / 8][4] = {};
    MORAINE_NO_UNROLL
    for (int unit = t; unit < rank / 8; unit += 4) {
      const packed_bytes<16> upper = next[0], lower = next[1];
      MORAINE_UNROLL
      for (int h = 0; h < 2 && unit + 4 < rank / 8; ++h) next[h] = input(h, unit + 4);
      MORAINE_UNROLL
      for (int n = 0; n < lines / 8; ++n) add_tiles(sums[n], upper, lower, weights[8 * n + g][unit]);
    }

    quad mixed[2][2] = {};  // (row, 16 columns)
    MORAINE_UNROLL
    for (int i = 0; i < 4 * op.streams; ++i) {
      const int s = i / 4, half = i / 2 % 2, h = i % 2, column = 16 * half + 4 * t;
      const auto &low = sums[4 * s + 2 * half], &high = sums[4 * s + 2 * half + 1];
      mixed[h][half] = mixed[h][half] + sigmoid(quad{low[2 * h], low[2 * h + 1], high[2 * h], high[2 * h + 1]}) *
                                            unpacked(residual(h, s)[column / 4]) *
                                            narrow.inverse_rms[rows[h] * op.streams + s] *
                                            quad::load(norm.gain + s * norm.width + start + column);
    }
    // Neighbouring rows trade halves, so that eight lanes have a group.
    const bool odd = g % 2 == 1;
    MORAINE_UNROLL
    for (int h = 0; h < 2; ++h) {
      quad traded = odd ? mixed[h][0] : mixed[h][1];
      MORAINE_UNROLL
      for (float& each : traded.v) each = __shfl_xor_sync(all_lanes, each, 4);
      MORAINE_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int row = first + 8 * h + g / 2 * 2 + i;
        const quad x = odd == (i == 1) ? mixed[h][i] : traded;
        if (row < norm.rows)
          store_activations(op.out, at(row, norm.width) + start + lane_id() % 8 * 4, x * (1.0F / op.streams));
      }
    }
  }
}

}  // namespace moraine::detail::cuda
