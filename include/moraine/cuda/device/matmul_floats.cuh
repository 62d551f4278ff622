// Float weights times many tokens. Weights keep all their bits.
#pragma once

#include "moraine/cuda/block/accumulator.cuh"
#include "moraine/cuda/ptx/mma.cuh"

namespace moraine::detail::cuda {

/// BF16 weights and activations, from Ampere on.
template <int Chunk, class Epilogue>
__global__ void __launch_bounds__(matmul_shape::threads, 2) matmul_bf16(product p, Epilogue finish) {
  using shape = matmul_shape;
  constexpr int step_bytes = 2 * shape::float_step, stage_bytes = (shape::rows + Chunk) * step_bytes;
  constexpr int pass_lines = shape::threads / (step_bytes / 16);
  constexpr int passes = ceil_div(shape::rows + Chunk, pass_lines);
  std::byte* stages = ptx::dynamic_shared<std::byte>();  // Each has the rows, then the tokens.
  const block_tile tile(p, Chunk);
  if (!tile.weights) return;

  const int own_line = threadIdx.x / (step_bytes / 16), own_offset = threadIdx.x % (step_bytes / 16) * 16;
  const int rows_here = min(shape::rows, p.weights.rows - static_cast<int>(blockIdx.x) * shape::rows);
  const std::byte* sources[passes];
  MORAINE_UNROLL
  for (int i = 0; i < passes; ++i) {
    const int line = own_line + i * pass_lines;
    sources[i] =
        i * pass_lines < shape::rows
            ? tile.weights + 2 * at(blockIdx.x * shape::rows + min(line, rows_here - 1), p.in.columns)
            : reinterpret_cast<const std::byte*>(p.in.bf16 + at(tile.input_row(line - shape::rows), p.in.columns));
  }
  const int steps = p.in.columns / shape::float_step;
  const auto start_step = [&](int step) {
    MORAINE_UNROLL
    for (int i = 0; i < passes; ++i) {
      const int line = own_line + i * pass_lines;
      if (step >= steps || line >= shape::rows + Chunk) break;
      ptx::start_copy(
          stages + step % shape::bf16_stages * stage_bytes + shuffled_lines<step_bytes>::place(line, own_offset / 16),
          sources[i] + step * step_bytes + own_offset);
    }
    ptx::close_copy_group();
  };

  accumulator<Chunk> results;
  for (int step = 0; step < shape::bf16_stages - 1; ++step) start_step(step);
  for (int step = 0; step < steps; ++step) {
    ptx::await_copies<shape::bf16_stages - 2>();
    __syncthreads();
    start_step(step + shape::bf16_stages - 1);
    if (results.first_row(0) >= rows_here) continue;
    MORAINE_UNROLL
    for (int part = 0; part < step_bytes / 32; ++part) {
      const std::byte* rows = stages + step % shape::bf16_stages * stage_bytes;
      std::uint32_t a[2][4], b[4];
      MORAINE_UNROLL
      for (int m = 0; m < 2; ++m) results.template load_rows<step_bytes>(a[m], rows, part, m);
      MORAINE_UNROLL
      for (int strip = 0; strip < results.strips; ++strip) {
        results.template load_tokens<step_bytes>(b, rows + shape::rows * step_bytes, part, strip);
        MORAINE_UNROLL
        for (int i = 0; i < 4; ++i)
          ptx::mma_bf16(results.sums[strip][i / 2][i % 2], a[i % 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
      }
    }
  }
  results.hand_to(finish, tile, p);
}

/// One step of F16 weights and F32 activations, for F16 tensor cores, which Turing has too. Each line is scaled to
/// the top of F16's range, so that nothing overflows. An activation is the sum of two parts, and so keeps 22 bits.
template <int Chunk>
struct alignas(16) half_stage {
  static constexpr int line = 2 * matmul_shape::float_step;
  std::byte rows[matmul_shape::rows * line], tokens[2][Chunk * line];
  float of_rows[matmul_shape::rows], of_tokens[Chunk];

  /// Eight lanes have a line.
  __device__ __forceinline__ void set_row(int index, int column, quad x) {
    store(rows, index, column, scaled(x, of_rows[index]));
  }

  __device__ __forceinline__ void set_token(int index, int column, quad x) {
    store(tokens[0], index, column, store(tokens[1], index, column, scaled(x, of_tokens[index])));
  }

  __device__ __forceinline__ void add_to(accumulator<Chunk>& results) const {
    std::uint32_t a[2][2][4], b[4];  // (16 columns, 16 rows)
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) results.template load_rows<line>(a[i / 2][i % 2], rows, i / 2, i % 2);
    MORAINE_UNROLL
    for (int strip = 0; strip < results.strips; ++strip) {
      float sums[2][2][4] = {};
      MORAINE_UNROLL
      for (int k = 0; k < 4; ++k) {
        results.template load_tokens<line>(b, tokens[k / 2], k % 2, strip);
        MORAINE_UNROLL
        for (int i = 0; i < 4; ++i) ptx::mma_f16(sums[i / 2][i % 2], a[k % 2][i % 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
      }
      MORAINE_UNROLL
      for (int i = 0; i < 16; ++i) {
        const int n = i / 8, m = i / 4 % 2, e = i % 4;
        results.sums[strip][n][m][e] +=
            sums[n][m][e] * of_rows[results.row(m, e)] * of_tokens[results.token(strip, n, e)];
      }
    }
  }

 private:
  /// Divides by a power of two, which `unit` gets.
  __device__ __forceinline__ static quad scaled(quad x, float& unit) {
    const float most = lane_max<8>(fmaxf(fmaxf(fabsf(x.v[0]), fabsf(x.v[1])), fmaxf(fabsf(x.v[2]), fabsf(x.v[3]))));
    const std::uint32_t exponent = max(__float_as_uint(most) >> 23, 16U) - 15;
    unit = isinf(most) ? most : __uint_as_float(exponent << 23);
    return x * __uint_as_float((254 - exponent) << 23);
  }

  /// Returns what the rounding leaves.
  __device__ __forceinline__ static quad store(std::byte* lines, int index, int column, quad x) {
    const uint2 four{ptx::two_f16(x.v[0], x.v[1]), ptx::two_f16(x.v[2], x.v[3])};
    *reinterpret_cast<uint2*>(lines + shuffled_lines<line>::place(index, column / 8) + column % 8 * 2) = four;
    return x + quad::of_f16(four) * -1;
  }
};

/// The same for other weights, with plain FMAs.
template <int Chunk>
struct alignas(16) single_stage {
  float rows[matmul_shape::rows][matmul_shape::float_stride], tokens[Chunk][matmul_shape::float_stride];

  __device__ __forceinline__ void set_row(int index, int column, quad x) { x.store(rows[index] + column); }
  __device__ __forceinline__ void set_token(int index, int column, quad x) { x.store(tokens[index] + column); }

  __device__ __forceinline__ void add_to(accumulator<Chunk>& results) const {
    MORAINE_NO_UNROLL
    for (int k = 0; k < matmul_shape::float_step; k += 4) {
      MORAINE_UNROLL
      for (int i = 0; i < results.strips * 16; ++i) {
        const int strip = i / 16, n = i / 8 % 2, m = i / 4 % 2, e = i % 4;
        const quad weights = quad::load(rows[results.row(m, e)] + k);
        const quad x = quad::load(tokens[results.token(strip, n, e)] + k);
        MORAINE_UNROLL
        for (int j = 0; j < 4; ++j) results.sums[strip][n][m][e] += weights.v[j] * x.v[j];
      }
    }
  }
};

/// F32 activations, so outliers cannot overflow.
template <float_format Format, int Chunk, class Epilogue>
__global__ void __launch_bounds__(matmul_shape::threads, 2) matmul_floats(product p, Epilogue finish) {
  using shape = matmul_shape;
  using stage = std::conditional_t<Format::id == format_id::f16, half_stage<Chunk>, single_stage<Chunk>>;
  static_assert(sizeof(stage) <= (shape::rows + Chunk) * shape::float_stride * sizeof(float));
  constexpr int line_quads = shape::float_step / 4, pass_lines = shape::threads / line_quads;
  stage& shared = *ptx::dynamic_shared<stage>();
  const block_tile tile(p, Chunk);
  if (!tile.weights) return;

  const int own_line = threadIdx.x / line_quads, own_column = threadIdx.x % line_quads * 4;
  accumulator<Chunk> results;
  for (int first = 0; first < p.in.columns; first += shape::float_step) {
    const int column = first + own_column;
    packed_bytes<4 * Format::block_bytes> weights[shape::rows / pass_lines];
    quad inputs[Chunk / pass_lines];
    MORAINE_UNROLL
    for (int i = 0; i < shape::rows / pass_lines; ++i) {
      const int line = own_line + i * pass_lines;
      const int row = min(static_cast<int>(blockIdx.x) * shape::rows + line, p.weights.rows - 1);
      weights[i] =
          load_bytes<4 * Format::block_bytes>(tile.weights + (at(row, p.in.columns) + column) * Format::block_bytes);
      if (i < Chunk / pass_lines) inputs[i] = quad::load(p.in.values + at(tile.input_row(line), p.in.columns) + column);
    }
    __syncthreads();
    MORAINE_UNROLL
    for (int i = 0; i < shape::rows / pass_lines; ++i) {
      const auto value = [&](int j) { return Format::value(weights[i], j); };
      shared.set_row(own_line + i * pass_lines, own_column, {value(0), value(1), value(2), value(3)});
      if (i < Chunk / pass_lines) shared.set_token(own_line + i * pass_lines, own_column, inputs[i]);
    }
    __syncthreads();
    shared.add_to(results);
  }
  results.hand_to(finish, tile, p);
}

}  // namespace moraine::detail::cuda
