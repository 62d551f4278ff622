// A quantized matrix in the tile layout, times the tokens of a window.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/warp/piece.cuh"
#include "moraine/format/layout.hpp"

namespace moraine::detail::cuda {

/// A thread asks for its whole piece before anything else. Blocks that share weights are neighbours in the grid, so
/// that the later finds them in the cache. A single token leaves the registers for one more block.
template <block_format Format, int Tokens, class Epilogue>
__global__ void __launch_bounds__(256, (held_piece<Format>::bytes > 210 ? 2 : 3) + (Tokens == 1 ? 1 : 0))
    matvec_tiles(product p, matvec_tiles_shape shape, Epilogue finish) {
  using tiles = layout::tiles;
  using piece_type = held_piece<Format>;
  static_assert(
      matvec_tiles_shape::most_token_bytes + max_window * 256 * 4 + codebook_bytes<Format>() <= shared_limit(75),
      "too much shared memory for Turing");
  std::byte* inputs = ptx::dynamic_shared<std::byte>();
  auto* partial = reinterpret_cast<float*>(inputs + shape.tokens * shape.token_bytes());  // (tokens, threads)

  const int first_token = blockIdx.x % shape.chunks * shape.tokens, tokens = min(shape.tokens, p.in.rows - first_token);
  const int pieces = p.in.columns / tiles::width, bands = p.weights.rows / tiles::height;
  const int first_band = blockIdx.x / shape.chunks * shape.bands;
  const int row = threadIdx.x % tiles::height, place = threadIdx.x / tiles::height;
  const int slot = place % shape.slots, band = min(first_band + place / shape.slots, bands - 1);
  const std::uint32_t* book = nullptr;
  float sums[Tokens] = {};
  MORAINE_NO_UNROLL
  for (int first = 0; first < pieces; first += shape.slots) {
    const int round = min(shape.slots, pieces - first);
    const bool live = slot < round && place < shape.slots * shape.bands;
    piece_type piece;
    if (live) piece.read(p.weights.data + (at(band, pieces) + first + slot) * tiles::height * piece.bytes, row);
    if (first == 0) {
      book = share_codebook<Format>();
      ptx::await_earlier();
    }
    MORAINE_NO_UNROLL
    for (int c = 0; c < tokens; ++c) {
      shared_groups::fetch(inputs + c * shape.token_bytes(), p.in, (at(first_token + c, pieces) + first) * piece.groups,
                           round * piece.groups);
    }
    ptx::await_all_copies();
    if (live) {
      add_piece<Format, 3>(sums, piece, piece.groups, book, shared_groups(inputs, slot * piece.groups), tokens,
                           shape.token_bytes());
    }
    if (first + shape.slots < pieces) __syncthreads();
  }
  MORAINE_UNROLL
  for (int c = 0; c < Tokens; ++c) {
    if (c < tokens) partial[c * blockDim.x + threadIdx.x] = sums[c];
  }
  __syncthreads();

  const int rows_here = shape.bands * tiles::height;
  for (int item = threadIdx.x; item < tokens * rows_here; item += blockDim.x) {
    const int c = item / rows_here, local = item % rows_here, result_row = first_band * tiles::height + local;
    const float* parts =
        partial + c * blockDim.x + local / tiles::height * shape.slots * tiles::height + local % tiles::height;
    float sum = 0;
    MORAINE_UNROLL_4
    for (int s = 0; s < shape.slots; ++s) sum += parts[s * tiles::height];
    if (result_row < p.weights.rows) finish(first_token + c, result_row, sum);
  }
}

}  // namespace moraine::detail::cuda
