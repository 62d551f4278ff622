// A quantized matrix in the tile layout, times the tokens of a step. Tensor cores take 8 for the price of one.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/warp/operands.cuh"
#include "moraine/cuda/warp/piece.cuh"

namespace moraine::detail::cuda {

/// One warp's part of shared memory.
template <block_format Format>
struct step_lines {
  static constexpr int groups = held_piece<Format>::groups, token_bytes = matvec_step_shape::token_bytes;
  static constexpr int result_stride = warp_size + 4;

  warp_operands<Format> operands;
  two_scales scales[groups][max_step_rows / 2];

  __device__ __forceinline__ static step_lines& of(int warp, int tokens) {
    static_assert(sizeof(step_lines) == matvec_step_shape::warp_bytes(terms_of<Format>, 0));
    const int bytes = matvec_step_shape::warp_bytes(terms_of<Format>, tokens);
    return *reinterpret_cast<step_lines*>(ptx::dynamic_shared<std::byte>() + warp * bytes);
  }

  /// The tokens' codes follow. At the end the warp's results take their place.
  __device__ __forceinline__ std::byte* codes(int token) {
    return reinterpret_cast<std::byte*>(this + 1) + token * token_bytes;
  }
  __device__ __forceinline__ float& result(int token, int row) {
    return reinterpret_cast<float*>(codes(0))[token * result_stride + row];
  }

  __device__ __forceinline__ void fetch(const activations& in, int piece) {
    const int lane = lane_id(), first = piece * layout::tiles::width;
    MORAINE_UNROLL
    for (int i = 0; i < max_step_rows; i += 2) {
      const int c = i + lane / 16, offset = lane % 16 * 16;
      if (c < in.rows) ptx::start_copy(codes(c) + offset, in.codes + (c * in.columns + first + offset));
    }
    MORAINE_UNROLL
    for (int i = 0; i < max_step_rows; i += 4) {
      const int c = i + lane / groups, g = lane % groups;
      const unsigned from = c * in.columns + first;
      if (c < in.rows) ptx::start_short_copy(&scales[g][c / 2].of[c % 2], in.scales + (from / group_size + g));
    }
    ptx::close_copy_group();
    ptx::await_copies<0>();
  }
};

/// A lane has a row, and asks for its whole piece before anything else. Results past the last token are never read.
template <block_format Format, class Epilogue>
__global__ void __launch_bounds__(matvec_step_shape::most_warps(held_piece<Format>::bytes) * warp_size, 1)
    matvec_step(product p, Epilogue finish) {
  using tiles = layout::tiles;
  using math = code_product<Format>;
  using lines = step_lines<Format>;
  constexpr int block_groups = Format::weights_per_block / group_size;
  const int pieces = p.in.columns / tiles::width, warps = blockDim.x / warp_size, tokens = p.in.rows;
  const int lane = lane_id(), row = blockIdx.x * warp_size + lane;
  const int band = min(row, p.weights.rows - 1) / tiles::height;
  lines& own = lines::of(warp_id(), tokens);
  const std::uint32_t* book = share_codebook<Format>();

  float sums[2][4] = {};  // (16 rows, fragment)
  MORAINE_NO_UNROLL
  for (int index = warp_id(); index < pieces; index += warps) {
    held_piece<Format> piece;
    piece.read(p.weights.data + (at(band, pieces) + index) * tiles::height * piece.bytes, lane % tiles::height);
    if (index < warps) {
      if constexpr (has_codebook<Format>) ptx::await_all_copies();
      ptx::await_inputs(p.independent);
    }
    own.fetch(p.in, index);
    const std::byte* line = own.codes(min(lane % 8, tokens - 1)) + lane / 8 * 16;
    std::uint32_t a[2][4], b[4];
    MORAINE_UNROLL
    for (int g = 0; g < piece.groups; ++g) {
      const piece_block<held_piece<Format>> block{piece, g / block_groups * Format::block_bytes};
      quad of_rows[math::row_terms];
      own.operands.exchange(Format::unpack(block, g % block_groups, book), a, of_rows);
      if (g % 2 == 0) ptx::load_fragments(b, line + g * group_size);
      const two_scales two = own.scales[g][lane % 4];
      MORAINE_UNROLL
      for (int m = 0; m < 2; ++m) {
        math::add(
            sums[m], a[m], b + g % 2 * 2, [&](int term, int i) { return of_rows[term].v[2 * m + i]; },
            [&](int term, int i) { return math::term_of(two.of[i], term); });
      }
    }
    __syncwarp();
  }
  MORAINE_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (const int c = lane % 4 * 2 + i % 2; c < tokens) own.result(c, i / 2 * 8 + lane / 4) = sums[i / 4][i % 4];
  }
  __syncthreads();

  ptx::keep_order(p.independent);
  MORAINE_NO_UNROLL
  for (int c = warp_id(); c < tokens && row < p.weights.rows; c += warps) {
    float sum = 0;
    MORAINE_UNROLL_4
    for (int warp = 0; warp < warps; ++warp) sum += lines::of(warp, tokens).result(c, lane);
    finish(c, row, p.weights.scale ? sum * *p.weights.scale : sum);
  }
}

}  // namespace moraine::detail::cuda
