// Quantized weights times many tokens, on int8 tensor cores. Weights are unpacked to shared memory and never rounded.
#pragma once

#include "moraine/cuda/block/accumulator.cuh"
#include "moraine/cuda/warp/code_product.cuh"

namespace moraine::detail::cuda {

/// The scales of one step, by group, then by row or token.
template <block_format Format>
struct step_scales {
  using math = code_product<Format>;
  static constexpr int groups = matmul_shape::code_step / group_size, stride = matmul_shape::scale_stride;
  alignas(8) float of_rows[math::row_terms][groups][stride];
  alignas(8) float of_tokens[math::token_terms][groups][stride];

  __device__ __forceinline__ void set_row(int g, int row, const code_group& weights) {
    MORAINE_UNROLL
    for (int i = 0; i < math::row_terms; ++i) of_rows[i][g][row] = math::term_of(weights, i);
  }

  __device__ __forceinline__ void set_token(int g, int index, group_scale in) {
    MORAINE_UNROLL
    for (int i = 0; i < math::token_terms; ++i) of_tokens[i][g][index] = math::term_of(in, i);
  }
};

template <block_format Format, int Chunk>
__device__ __forceinline__ void add_group(accumulator<Chunk>& results, const std::byte* rows, const std::byte* tokens,
                                          const step_scales<Format>& scales, int g, int count) {
  constexpr int terms = code_product<Format>::row_terms;
  std::uint32_t a[2][4];
  float of_row[terms][2][2];  // (term, 16 rows, which 8 of them)
  MORAINE_UNROLL
  for (int m = 0; m < 2; ++m) {
    results.load_rows(a[m], rows + g * group_size, matmul_shape::code_stride, m);
    MORAINE_UNROLL
    for (int i = 0; i < 2 * terms; ++i) of_row[i / 2][m][i % 2] = scales.of_rows[i / 2][g][results.row(m, i % 2 * 2)];
  }
  MORAINE_UNROLL
  for (int strip = 0; strip < results.strips; ++strip) {
    if (results.first_token(strip) >= count) break;
    std::uint32_t b[4];
    results.load_tokens(b, tokens + g * group_size, matmul_shape::code_stride, strip);
    MORAINE_UNROLL
    for (int tile = 0; tile < 4; ++tile) {
      const int n = tile / 2, m = tile % 2;
      const auto of_token = [&](int term, int i) {
        const auto two = *reinterpret_cast<const float2*>(&scales.of_tokens[term][g][results.token(strip, n, 0)]);
        return i == 0 ? two.x : two.y;
      };
      code_product<Format>::add(
          results.sums[strip][n][m], a[m], b + 2 * n, [&](int term, int i) { return of_row[term][m][i]; }, of_token);
    }
  }
}

template <block_format Format, layout_for<Format> Layout, int Chunk, class Epilogue>
__global__ void __launch_bounds__(matmul_shape::threads, 2) matmul_codes(product p, Epilogue finish) {
  using shape = matmul_shape;
  constexpr int step_groups = step_scales<Format>::groups, pass_rows = shape::threads / step_groups;
  constexpr bool whole_steps = Layout::id == layout_id::tiles || Format::weights_per_block >= shape::code_step;
  __shared__ step_scales<Format> scales;
  __shared__ int input_rows[Chunk];
  static_assert(
      shape::code_bytes(Chunk) + sizeof scales + sizeof input_rows + codebook_bytes<Format>() <= shared_limit(75),
      "too much shared memory for Turing");
  std::byte* rows = ptx::dynamic_shared<std::byte>();
  std::byte* tokens = rows + shape::rows * shape::code_stride;

  const block_tile tile(p, Chunk);
  if (!tile.weights) return;
  const std::uint32_t* book = share_codebook<Format>();
  if (threadIdx.x < Chunk) input_rows[threadIdx.x] = tile.input_row(threadIdx.x);
  const int groups = p.in.columns / group_size, live_tokens = round_up(tile.count, 16);
  const int own_group = threadIdx.x % step_groups, own_row = threadIdx.x / step_groups;
  accumulator<Chunk> results;
  ptx::await_all_copies();

  MORAINE_NO_UNROLL
  for (int first = 0; first < groups; first += step_groups) {
    __syncthreads();
    const int group = min(first + own_group, groups - 1);
    group_scale token_scales[ceil_div(Chunk, pass_rows)];
    MORAINE_UNROLL
    for (int i = 0; i < ceil_div(Chunk, pass_rows); ++i) {
      const int index = own_row + i * pass_rows;
      if (index >= live_tokens) break;
      const std::int64_t from = at(input_rows[index], groups) + group;
      std::byte* to = tokens + index * shape::code_stride + own_group * group_size;
      ptx::start_copy(to, p.in.codes + from * group_size);
      ptx::start_copy(to + 16, p.in.codes + from * group_size + 16);
      token_scales[i] = p.in.scales[from];
    }
    ptx::close_copy_group();
    MORAINE_UNROLL
    for (int i = 0; i < shape::rows / pass_rows; ++i) {
      const int row = own_row + i * pass_rows;
      const int read_row = min(static_cast<int>(blockIdx.x) * shape::rows + row, p.weights.rows - 1);
      const auto weights = load_group<Format, Layout>(tile.weights, p.in.columns, read_row, group, book);
      auto* to = reinterpret_cast<uint4*>(rows + row * shape::code_stride + own_group * group_size);
      to[0] = {weights.codes[0], weights.codes[1], weights.codes[2], weights.codes[3]};
      to[1] = {weights.codes[4], weights.codes[5], weights.codes[6], weights.codes[7]};
      scales.set_row(own_group, row, weights);
    }
    MORAINE_UNROLL
    for (int i = 0; i < ceil_div(Chunk, pass_rows); ++i) {
      if (own_row + i * pass_rows < live_tokens) scales.set_token(own_group, own_row + i * pass_rows, token_scales[i]);
    }
    ptx::await_copies<0>();
    __syncthreads();
    const int count = whole_steps ? step_groups : min(step_groups, groups - first);
    if (Chunk == 128 && count == step_groups) {  // Unrolled, one group's loads overlap another's products.
      MORAINE_UNROLL
      for (int g = 0; g < step_groups; ++g) add_group(results, rows, tokens, scales, g, tile.count);
    } else {
      MORAINE_NO_UNROLL
      for (int g = 0; g < count; ++g) add_group(results, rows, tokens, scales, g, tile.count);
    }
  }
  results.hand_to(finish, tile, p);
}

}  // namespace moraine::detail::cuda
