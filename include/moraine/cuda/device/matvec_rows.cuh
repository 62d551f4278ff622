// A quantized matrix in the file's layout, times the tokens of a window. Its blocks start at any even or odd address,
// so whole rows go to shared memory in aligned copies, and are picked apart there.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/warp/piece.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

/// Blocks wait for their weights in turn, so registers are rationed to let several share a multiprocessor.
#if __CUDA_ARCH__ >= 800
inline constexpr int resident_threads = 1280;
#else
inline constexpr int resident_threads = 1024;
#endif

/// The pairs that a block multiplies, and their rows of the input.
struct window_pairs {
  const std::byte* weights;  ///< Null if the block has nothing to do.
  int count, pairs[product::matvec_chunk], inputs[product::matvec_chunk];

  /// For one warp. Of the tiles that name one expert, the first takes the first `most`, and so on.
  __device__ __forceinline__ void find(const product& p, int most) {
    const int index = blockIdx.y, lane = lane_id();
    if (!p.work.tiles) {
      weights = p.weights.data;
      count = min(most, p.in.rows - index * most);
      if (lane < most) pairs[lane] = inputs[lane] = index * most + lane;
      return;
    }
    const std::byte* expert = p.work.tiles[index].expert;
    int earlier = 0, found = 0;
    MORAINE_NO_UNROLL
    for (int first = 0; first < p.work.count; first += warp_size) {
      const int other = min(first + lane, p.work.count - 1);
      const op::expert_tile tile = p.work.tiles[other];
      int input = p.work.row_of ? p.work.row_of[other] : other;  // Tile i of a window has pair i: this saves a wait.
      const bool same = first + lane < p.work.count && tile.expert == expert, later = same && other >= index;
      earlier += __popc(__ballot_sync(all_lanes, same && !later));
      const unsigned taken = __ballot_sync(all_lanes, later);
      if (const int place = found + __popc(taken & ((1U << lane) - 1)); later && place < most) {
        if (tile.first != other) input = p.work.row_of ? p.work.row_of[tile.first] : tile.first;
        pairs[place] = tile.first;
        inputs[place] = input;
      }
      found += __popc(taken);
    }
    weights = expert && earlier % most == 0 ? expert + p.offset : nullptr;
    count = min(found, most);
  }
};

/// The bytes begin `offset + start % 16` into shared memory.
__device__ __forceinline__ void fetch_rows(int offset, const std::byte* matrix, std::int64_t start, int bytes) {
  const int skew = start % 16, whole = (skew + bytes) & ~15;
  const std::byte* from = matrix + start - skew;
  // CUDA 13.0 emits an illegal instruction if it sees that a part of this address is the same for all lanes.
  std::byte* own = ptx::dynamic_shared<std::byte>() + __shfl_sync(all_lanes, offset + 16 * threadIdx.x, lane_id());
  MORAINE_NO_UNROLL
  for (int i = 16 * threadIdx.x; i < whole; i += 16 * blockDim.x, own += 16 * blockDim.x)
    ptx::start_weight_copy(own, from + i);
  if (const int i = whole + threadIdx.x; i < skew + bytes) ptx::dynamic_shared<std::byte>()[offset + i] = from[i];
}

/// The block computes and quantizes its pairs' inputs from their gate and up products.
__device__ __forceinline__ void share_swiglu(std::byte* inputs, int token_bytes, const product& p,
                                             const window_pairs& own) {
  const int columns = p.in.columns;
  MORAINE_NO_UNROLL
  for (int c = 0, column = 4 * threadIdx.x;; column += 4 * blockDim.x) {
    for (; column >= columns && c < own.count; column -= columns) ++c;
    if (c == own.count) return;
    const float* gate = p.gate_up + at(own.pairs[c], 2 * columns) + column;
    const shared_groups piece(inputs + c * token_bytes, column / 256U * 8);
    store_activations({.codes = piece.codes, .scales = piece.scales}, column % 256U,
                      silu(quad::load(gate)) * quad::load(gate + columns));
  }
}

/// Neighbouring threads take the same piece of neighbouring rows, so they read the same activations.
template <block_format Format, class Epilogue>
__global__ void __launch_bounds__(matvec_rows_shape::most_threads, resident_threads / matvec_rows_shape::most_threads)
    matvec_rows(product p, matvec_rows_shape shape, Epilogue finish) {
  std::byte* rows = ptx::dynamic_shared<std::byte>();
  std::byte* inputs = rows + shape.buffers() * shape.weight_bytes;
  auto* partials = reinterpret_cast<float*>(inputs + shape.tokens * shape.token_bytes);  // (buffers, tokens, items)

  // The kernel before `expert_down` admits it only once the tiles and the experts are there.
  const bool awaits_tiles = p.work.tiles && !p.gate_up;
  if (awaits_tiles) ptx::await_earlier();
  __shared__ window_pairs own;
  if (warp_id() == 0) own.find(p, shape.tokens);
  __syncthreads();
  if (!own.weights) return ptx::await_earlier();
  const int count = own.count, groups = p.in.columns / group_size, items = shape.height * shape.pieces;
  int first_row = blockIdx.x * shape.rounds * shape.height;
  const int end = min(first_row + shape.rounds * shape.height, p.weights.rows);
  const auto fetch = [&](int buffer, int first) {
    fetch_rows(buffer * shape.weight_bytes, own.weights, at(first, p.row_bytes),
               min(shape.height, end - first) * p.row_bytes);
  };
  fetch(0, first_row);  // The weights come from farthest away, so they are asked for first.
  const std::uint32_t* book = share_codebook<Format>();
  if (!awaits_tiles) ptx::await_earlier();
  if (p.gate_up) {
    share_swiglu(inputs, shape.token_bytes, p, own);
  } else {
    MORAINE_NO_UNROLL
    for (int c = 0; c < count; ++c)
      shared_groups::fetch(inputs + c * shape.token_bytes, p.in, at(own.inputs[c], groups), groups);
  }
  ptx::await_all_copies();

  MORAINE_NO_UNROLL
  for (int buffer = 0; first_row < end; first_row += shape.height, buffer ^= 1) {
    const int height = min(shape.height, end - first_row);
    const unsigned start = buffer * shape.weight_bytes + static_cast<unsigned>(first_row) * p.row_bytes % 16;
    if (first_row + height < end) fetch(buffer ^ 1, first_row + height);
    float* partial = partials + buffer * shape.tokens * items;
    MORAINE_NO_UNROLL
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      const int index = item >> shape.height_bits, row = item - index * shape.height;
      if (row >= height) continue;
      const shared_piece<Format> piece(rows, start + row * p.row_bytes + index * shared_piece<Format>::bytes);
      const int live = Format::weights_per_block == 256 ? piece.groups : groups - index * piece.groups;
      float sums[product::matvec_chunk] = {};
      const shared_groups in(inputs, index * piece.groups);
      if (count == 1) {  // The usual case. Without branches, one group's lookups overlap another's arithmetic.
        add_piece<Format>(sums, piece, live, book, in, 1, 0);
      } else {
        add_piece<Format>(sums, piece, live, book, in, count, shape.token_bytes);
      }
      MORAINE_UNROLL
      for (int c = 0; c < product::matvec_chunk; ++c) {
        if (c < count) partial[c * items + item] = sums[c];
      }
    }
    ptx::await_all_copies();

    MORAINE_NO_UNROLL
    for (int item = threadIdx.x; item < count * shape.height; item += blockDim.x) {
      const int c = item >> shape.height_bits, row = item - c * shape.height;
      if (row >= height) continue;
      float sum = 0;
      MORAINE_UNROLL_4
      for (int index = 0; index < shape.pieces; ++index) sum += partial[c * items + index * shape.height + row];
      finish(own.pairs[c], first_row + row, sum);
    }
  }
}

}  // namespace moraine::detail::cuda
