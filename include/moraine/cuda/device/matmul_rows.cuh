// A quantized matrix in the file's layout, times up to 32 tokens: an expert of a short prompt. Unpacking then costs
// more than the product. Rows go to shared memory in aligned copies, and each warp picks apart and multiplies its own.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/tuning/matmul.hpp"
#include "moraine/cuda/warp/operands.cuh"

namespace moraine::detail::cuda {

template <int Alignment>
struct shared_block {
  static constexpr int alignment = Alignment;
  const std::byte* start;

  template <int Bytes>
  __device__ __forceinline__ packed_bytes<Bytes> load(int offset) const {
    if constexpr (Bytes < 4) {
      return {*reinterpret_cast<const std::conditional_t<Bytes == 1, std::uint8_t, std::uint16_t>*>(start + offset)};
    } else {
      return *reinterpret_cast<const packed_bytes<Bytes>*>(start + offset);
    }
  }
};

/// Starts to copy the `Units` units of 16 bytes around byte `start` of each row. Nothing past the last row is read.
template <int Units, int Stride>
__device__ __forceinline__ void fetch_pieces(std::byte* to, const std::byte* rows, int height, int row_bytes,
                                             int start) {
  const int end = height * row_bytes;
  MORAINE_NO_UNROLL
  for (unsigned i = threadIdx.x; i < height * Units; i += matmul_rows_shape::threads) {
    const int row = i / Units, offset = 16 * (i % Units), from = ((row * row_bytes + start) & ~15) + offset;
    std::byte* unit = to + row * Stride + offset;
    if (from + 16 <= end) {
      ptx::start_copy(unit, rows + from);
      continue;
    }
    MORAINE_NO_UNROLL
    for (int k = 0; from + k < end; ++k) unit[k] = rows[from + k];
  }
}

template <block_format Format, class Epilogue>
__global__ void __launch_bounds__(matmul_rows_shape::threads, 4) matmul_rows(product p, Epilogue finish) {
  using shape = matmul_rows_shape;
  using math = code_product<Format>;
  constexpr int width = piece_width(Format::weights_per_block), step_groups = width / group_size;
  constexpr int step_bytes = row_bytes<Format>(width), stride = shape::row_stride(step_bytes);
  constexpr int block_groups = Format::weights_per_block / group_size, alignment = alignment_of(Format::block_bytes);
  __shared__ uint4 tokens[shape::tokens][2 * step_groups + 1];
  __shared__ two_scales token_scales[step_groups][shape::tokens / 2 + 1];
  __shared__ warp_operands<Format> operands[shape::threads / warp_size];
  __shared__ int input_rows[shape::tokens];
  static_assert(shape::threads * stride + sizeof tokens + sizeof token_scales + sizeof operands + sizeof input_rows +
                        codebook_bytes<Format>() <=
                    shared_limit(75),
                "too much shared memory for Turing");
  std::byte* pieces = ptx::dynamic_shared<std::byte>();

  const block_tile tile(p, shape::tokens);
  if (!tile.weights) return;
  const std::uint32_t* book = share_codebook<Format>();
  if (threadIdx.x < shape::tokens) input_rows[threadIdx.x] = tile.input_row(threadIdx.x);
  const int first_row = blockIdx.x * shape::threads, height = min(shape::threads, p.weights.rows - first_row);
  const int own_row = min(static_cast<int>(threadIdx.x), height - 1), lane = lane_id();
  const int groups = p.in.columns / group_size;
  const std::byte* rows = tile.weights + at(first_row, p.row_bytes);

  float sums[shape::tokens / 8][2][4] = {};  // (8 tokens, 16 rows, fragment)
  MORAINE_NO_UNROLL
  for (int first = 0, start = 0; first < groups; first += step_groups, start += step_bytes) {
    const int live = min(step_groups, groups - first);
    __syncthreads();
    fetch_pieces<ceil_div(step_bytes + 16 - alignment, 16), stride>(pieces, rows, height, p.row_bytes, start);
    MORAINE_NO_UNROLL
    for (unsigned i = threadIdx.x; i < tile.count * 2 * step_groups; i += shape::threads) {
      const int index = i / (2 * step_groups), unit = i % (2 * step_groups), g = unit / 2;
      if (g >= live) continue;
      const std::int64_t from = at(input_rows[index], groups) + first;
      ptx::start_copy(&tokens[index][unit], p.in.codes + from * group_size + 16 * unit);
      if (unit % 2 == 0) ptx::start_short_copy(&token_scales[g][index / 2].of[index % 2], p.in.scales + from + g);
    }
    ptx::await_all_copies();

    const std::byte* piece = pieces + own_row * stride + (own_row * p.row_bytes + start) % 16;
    MORAINE_NO_UNROLL
    for (unsigned g = 0; g < live; ++g) {
      const shared_block<alignment> block{piece + g / block_groups * Format::block_bytes};
      std::uint32_t a[2][4], b[4];
      quad of_rows[math::row_terms];
      operands[warp_id()].exchange(Format::unpack(block, g % block_groups, book), a, of_rows);
      MORAINE_UNROLL
      for (int n = 0; n < shape::tokens / 8; ++n) {
        if (n > 0 && 8 * n >= tile.count) break;
        const uint4* line = &tokens[8 * n + lane / 16 * 8 + lane % 8][2 * g + lane / 8 % 2];
        if (n % 2 == 0) ptx::load_fragments(b, reinterpret_cast<const std::byte*>(line));
        const auto two = token_scales[g][4 * n + lane % 4];
        MORAINE_UNROLL
        for (int m = 0; m < 2; ++m) {
          math::add(
              sums[n][m], a[m], b + n % 2 * 2, [&](int term, int i) { return of_rows[term].v[2 * m + i]; },
              [&](int term, int i) { return math::term_of(two.of[i], term); });
        }
      }
    }
  }
  const int row = first_row + warp_id() * warp_size + lane / 4;
  apply_terms(p, tile.weights, row, [&](auto change) {
    MORAINE_UNROLL
    for (auto& each : sums) change(each);
  });
  MORAINE_UNROLL
  for (int i = 0; i < shape::tokens / 4; ++i) {
    const int index = i / 2 * 8 + lane % 4 * 2 + i % 2;
    if (index >= tile.count) break;
    finish_rows(finish, tile.first + index, row, p.weights.rows, sums[i / 2], i % 2);
  }
}

}  // namespace moraine::detail::cuda
