// A quantized matrix in the tile layout, times one token.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/warp/piece.cuh"
#include "moraine/format/layout.hpp"

namespace moraine::detail::cuda {

/// A thread asks for its whole piece before anything else.
template <block_format Format, class Epilogue>
__global__ void __launch_bounds__(256, held_piece<Format>::bytes > 210 ? 3 : 4)
    matvec_tiles(product p, matvec_tiles_shape shape, Epilogue finish) {
  using tiles = layout::tiles;
  std::byte* inputs = ptx::dynamic_shared<std::byte>();
  auto* partial = reinterpret_cast<float*>(inputs + shape.token_bytes());  // (threads)

  const int pieces = p.in.columns / tiles::width, bands = p.weights.rows / tiles::height;
  const int first_band = blockIdx.x * shape.bands;
  const int row = threadIdx.x % tiles::height, place = threadIdx.x / tiles::height;
  const int slot = place % shape.slots, band = min(first_band + place / shape.slots, bands - 1);
  const std::uint32_t* book = nullptr;
  float sums[1] = {};
  MORAINE_NO_UNROLL
  for (int first = 0; first < pieces; first += shape.slots) {
    const int round = min(shape.slots, pieces - first);
    const bool live = slot < round && place < shape.slots * shape.bands;
    held_piece<Format> piece;
    if (live) piece.read(p.weights.data + (at(band, pieces) + first + slot) * tiles::height * piece.bytes, row);
    if (first == 0) {
      book = share_codebook<Format>();
      ptx::await_inputs(p.independent);
    }
    shared_groups::fetch(inputs, p.in, first * piece.groups, round * piece.groups);
    ptx::await_all_copies();
    if (live) add_piece<Format>(sums, piece, piece.groups, book, shared_groups(inputs, slot * piece.groups), 1, 0);
    if (first + shape.slots < pieces) __syncthreads();
  }
  partial[threadIdx.x] = sums[0];
  __syncthreads();

  ptx::keep_order(p.independent);
  const int result_row = first_band * tiles::height + threadIdx.x;
  if (place >= shape.bands || result_row >= p.weights.rows) return;
  float sum = 0;
  MORAINE_UNROLL_4
  for (int s = 0; s < shape.slots; ++s) sum += partial[(place * shape.slots + s) * tiles::height + row];
  finish(0, result_row, p.weights.scale ? sum * *p.weights.scale : sum);
}

}  // namespace moraine::detail::cuda
