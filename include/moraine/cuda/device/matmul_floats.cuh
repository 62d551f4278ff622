// Float weights times many tokens. Weights keep all their bits.
#pragma once

#include "moraine/cuda/block/accumulator.cuh"
#include "moraine/cuda/ptx/mma.cuh"

namespace moraine::detail::cuda {

/// BF16 weights and activations, from Ampere on.
template <int Chunk, class Epilogue>
__global__ void __launch_bounds__(matmul_shape::threads, 2) matmul_bf16(product p, Epilogue finish) {
  using shape = matmul_shape;
  constexpr int stride = shape::bf16_stride, stage_bytes = (shape::rows + Chunk) * stride;
  constexpr int step_bytes = 2 * shape::float_step, pass_lines = shape::threads / (step_bytes / 16);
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
      ptx::start_copy(stages + step % shape::bf16_stages * stage_bytes + line * stride + own_offset,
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
    for (int offset = 0; offset < step_bytes; offset += 32) {
      const std::byte* rows = stages + step % shape::bf16_stages * stage_bytes + offset;
      std::uint32_t a[2][4], b[4];
      results.load_rows(a[0], rows, stride, 0);
      results.load_rows(a[1], rows, stride, 1);
      MORAINE_UNROLL
      for (int strip = 0; strip < results.strips; ++strip) {
        results.load_tokens(b, rows + shape::rows * stride, stride, strip);
        MORAINE_UNROLL
        for (int i = 0; i < 4; ++i)
          ptx::mma_bf16(results.sums[strip][i / 2][i % 2], a[i % 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
      }
    }
  }
  results.hand_to(finish, tile, p);
}

/// F32 activations, so outliers cannot overflow. TF32 holds an F16 weight exactly; otherwise it takes plain FMAs.
template <float_format Format, int Chunk, class Epilogue>
__global__ void __launch_bounds__(matmul_shape::threads) matmul_floats(product p, Epilogue finish) {
  using shape = matmul_shape;
  constexpr int stride = shape::float_stride, line_quads = shape::float_step / 4;
  float* rows = ptx::dynamic_shared<float>();
  float* tokens = rows + shape::rows * stride;
  const block_tile tile(p, Chunk);
  if (!tile.weights) return;

  const int own_line = threadIdx.x / line_quads, own_column = threadIdx.x % line_quads * 4;
  accumulator<Chunk> results;
  for (int first = 0; first < p.in.columns; first += shape::float_step) {
    __syncthreads();
    MORAINE_UNROLL
    for (int done = 0; done < shape::rows; done += shape::threads / line_quads) {
      const int line = done + own_line,
                row = min(static_cast<int>(blockIdx.x) * shape::rows + line, p.weights.rows - 1);
      const auto bytes = load_bytes<4 * Format::block_bytes>(
          tile.weights + (at(row, p.in.columns) + first + own_column) * Format::block_bytes);
      const quad weights{Format::value(bytes, 0), Format::value(bytes, 1), Format::value(bytes, 2),
                         Format::value(bytes, 3)};
      weights.store(rows + line * stride + own_column);
      if (done >= Chunk) continue;
      quad::load(p.in.values + at(tile.input_row(line), p.in.columns) + first + own_column)
          .store(tokens + line * stride + own_column);
    }
    __syncthreads();
    MORAINE_NO_UNROLL
    for (int k = 0; k < shape::float_step; k += 8) {
      MORAINE_UNROLL
      for (int index = 0; index < results.strips * 4; ++index) {
        const int strip = index / 4, n = index / 2 % 2, m = index % 2;
        auto& sums = results.sums[strip][n][m];
        if constexpr (Format::id == format_id::f16 && ptx::has_ampere_floats) {
          const auto two = [&](const float* lines, int line) {
            return *reinterpret_cast<const float2*>(lines + line * stride + k + lane_id() % 4 * 2);
          };
          const float2 upper = two(rows, results.row(m, 0)), lower = two(rows, results.row(m, 2));
          ptx::mma_tf32(sums, {upper.x, upper.y, lower.x, lower.y},
                        ptx::to_tf32(two(tokens, results.first_token(strip) + n * 8 + lane_id() / 4)));
        } else {
          MORAINE_UNROLL
          for (int i = 0; i < 8; ++i) {
            const quad weights = quad::load(rows + results.row(m, i % 4) * stride + k + i / 4 * 4);
            const quad x = quad::load(tokens + results.token(strip, n, i % 4) * stride + k + i / 4 * 4);
            MORAINE_UNROLL
            for (int j = 0; j < 4; ++j) sums[i % 4] += weights.v[j] * x.v[j];
          }
        }
      }
    }
  }
  results.hand_to(finish, tile, p);
}

}  // namespace moraine::detail::cuda
