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

/// The pairs that a block multiplies. In every warp, lane c has the c-th.
struct window_pairs {
  const std::byte* weights;  ///< Null if the block has nothing to do.
  int count = 0, own = 0;

  /// Of the tiles that name one expert, the first takes the first `most`, and so on.
  __device__ __forceinline__ window_pairs(const product& p, int most) : weights(p.weights.data) {
    const int index = blockIdx.y;
    if (!p.work.tiles) {
      count = min(most, p.in.rows - index * most);
      own = index * most + lane_id();
      return;
    }
    const auto tile_at = [&](int first) { return p.work.tiles[min(first + lane_id(), p.work.count - 1)]; };
    const std::byte* expert = p.work.tiles[index].expert;
    op::expert_tile next = tile_at(0);
    int earlier = 0;
    for (int first = 0; first < p.work.count; first += warp_size) {
      const int other = first + lane_id();
      const op::expert_tile tile = next;
      next = tile_at(first + warp_size);
      const bool same = other < p.work.count && tile.expert == expert;
      earlier += __popc(__ballot_sync(all_lanes, same && other < index));
      for (auto later = __ballot_sync(all_lanes, same && other >= index); later && count < most; later &= later - 1) {
        const int pair = __shfl_sync(all_lanes, tile.first, __ffs(later) - 1);
        if (lane_id() == count++) own = pair;
      }
    }
    weights = expert && earlier % most == 0 ? expert + p.offset : nullptr;
  }
};

/// Returns how far into `to` the bytes begin.
__device__ __forceinline__ int fetch_rows(std::byte* to, const std::byte* matrix, std::int64_t start, int bytes) {
  const int skew = start % 16, whole = (skew + bytes) & ~15;
  const std::byte* from = matrix + start - skew;
  for (int i = 16 * threadIdx.x; i < whole; i += 16 * blockDim.x) ptx::start_weight_copy(to + i, from + i);
  if (const int i = whole + threadIdx.x; i < skew + bytes) to[i] = from[i];
  return skew;
}

/// The block computes and quantizes one pair's input from its gate and up products.
__device__ __forceinline__ void share_swiglu(std::byte* token, const float* gate, int columns) {
  for (int column = 4 * threadIdx.x; column < columns; column += 4 * blockDim.x) {
    const shared_groups piece(token, column / 256 * 8);
    store_activations({.codes = piece.codes, .scales = piece.scales}, column % 256,
                      silu(quad::load(gate + column)) * quad::load(gate + columns + column));
  }
}

/// Neighbouring threads take the same piece of neighbouring rows, so they read the same activations.
template <block_format Format, class Epilogue>
__global__ void __launch_bounds__(matvec_rows_shape::most_threads, resident_threads / matvec_rows_shape::most_threads)
    matvec_rows(product p, matvec_rows_shape shape, Epilogue finish) {
  std::byte* rows = ptx::dynamic_shared<std::byte>();
  std::byte* inputs = rows + shape.weight_bytes;
  auto* partial = reinterpret_cast<float*>(inputs + shape.tokens * shape.token_bytes);  // (tokens, pieces, height)

  // The kernel before `expert_down` admits it only once the tiles and the experts are there.
  const bool awaits_tiles = p.work.tiles && !p.gate_up;
  if (awaits_tiles) ptx::await_earlier();
  const window_pairs pairs(p, shape.tokens);
  if (!pairs.weights) return ptx::await_earlier();
  const int first_row = blockIdx.x * shape.height, height = min(shape.height, p.weights.rows - first_row);
  const int skew = fetch_rows(rows, pairs.weights, at(first_row, p.row_bytes), height * p.row_bytes);
  const std::uint32_t* book = share_codebook<Format>();
  const int own_input = p.work.row_of && lane_id() < pairs.count ? p.work.row_of[pairs.own] : pairs.own;
  if (!awaits_tiles) ptx::await_earlier();

  const int groups = p.in.columns / group_size, items = shape.height * shape.pieces;
  MORAINE_NO_UNROLL
  for (int c = 0; c < pairs.count; ++c) {
    const int input = __shfl_sync(all_lanes, own_input, c);
    if (p.gate_up) {
      share_swiglu(inputs + c * shape.token_bytes, p.gate_up + at(input, 2 * p.in.columns), p.in.columns);
    } else {
      shared_groups::fetch(inputs + c * shape.token_bytes, p.in, at(input, groups), groups);
    }
  }
  ptx::await_all_copies();

  MORAINE_NO_UNROLL
  for (int item = threadIdx.x; item < items; item += blockDim.x) {
    const int index = item * shape.inverse_height >> 20, row = item - index * shape.height;
    if (row >= height) continue;
    for (int c = 0; c < pairs.count; ++c) partial[c * items + item] = 0;
    const shared_piece<Format> piece(rows, skew + row * p.row_bytes + index * shared_piece<Format>::bytes);
    const int live = Format::weights_per_block == 256 ? piece.groups : groups - index * piece.groups;
    add_piece<Format>(
        piece, live, book,
        {shared_groups(inputs, index * piece.groups), pairs.count, shape.token_bytes, partial + item, items});
  }
  __syncthreads();

  for (int c = warp_id(); c < pairs.count; c += blockDim.x / warp_size) {
    const int pair = __shfl_sync(all_lanes, pairs.own, c);
    for (int row = lane_id(); row < height; row += warp_size) {
      float sum = 0;
      MORAINE_UNROLL_4
      for (int index = 0; index < shape.pieces; ++index) sum += partial[c * items + index * shape.height + row];
      finish(pair, first_row + row, sum);
    }
  }
}

}  // namespace moraine::detail::cuda
