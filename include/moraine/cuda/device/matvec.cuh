// A matrix times a few tokens: the kernels of decoding, bound by the speed at which weights arrive.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/warp/dot.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

/// Adds unit `unit` of a row in the file's layout, times each token. `starts` are the tokens' first elements.
template <stored_format Format, int Chunk>
__device__ __forceinline__ void add_unit(float (&sums)[Chunk], const std::byte* matrix, int row, int unit, bool live,
                                         const activations& in, const std::int64_t (&starts)[Chunk],
                                         const std::uint32_t* book) {
  constexpr int width = matvec_rows_shape::unit(Format::id);
  if constexpr (block_format<Format>) {
    const auto group = load_group<Format, layout::rows>(matrix, in.columns, row, unit, book);
    MORAINE_UNROLL
    for (int c = 0; c < Chunk; ++c) {
      const float dot = group_dot<Format>(group, in.codes + starts[c] + unit * width,
                                          in.scales[static_cast<std::uint64_t>(starts[c]) / group_size + unit]);
      sums[c] += live ? dot : 0;
    }
  } else {
    const auto bytes = load_bytes<16>(matrix + row * row_bytes<Format>(in.columns) + 16 * unit);
    MORAINE_UNROLL
    for (int c = 0; c < Chunk; ++c) {
      float dot = 0;
      MORAINE_UNROLL
      for (int i = 0; i < width; i += 4) {
        const quad x = quad::load(in.values + starts[c] + unit * width + i);
        MORAINE_UNROLL
        for (int j = 0; j < 4; ++j) dot += Format::value(bytes, i + j) * x.v[j];
      }
      sums[c] += live ? dot : 0;
    }
  }
}

/// One lane's part of a row. Units past the end are read as the last and not counted, so no load waits on a branch.
template <stored_format Format, int Chunk>
__device__ __forceinline__ void add_row_part(float (&sums)[Chunk], const std::byte* matrix, int row, int lane,
                                             int lanes, const activations& in, const block_tile& tile,
                                             const std::uint32_t* book) {
  const int units = in.columns / matvec_rows_shape::unit(Format::id);
  std::int64_t starts[Chunk];
  MORAINE_UNROLL
  for (int c = 0; c < Chunk; ++c) starts[c] = at(tile.input_row(c), in.columns);
  MORAINE_NO_UNROLL
  for (int first = lane; first < units; first += matvec_rows_shape::depth * lanes) {
    MORAINE_UNROLL
    for (int i = 0; i < matvec_rows_shape::depth; ++i) {
      const int unit = first + i * lanes;
      add_unit<Format>(sums, matrix, row, min(unit, units - 1), unit < units, in, starts, book);
    }
  }
}

/// Asks for all of a row at once. Its bytes then arrive while the codebook is copied, instead of load by load.
template <stored_format Format>
__device__ __forceinline__ void prefetch_row(const std::byte* matrix, int columns, int row, int lane, int lanes) {
  const int bytes = row_bytes<Format>(columns);
  for (int offset = 64 * lane; offset < bytes; offset += 64 * lanes)
    ptx::prefetch_to_l2(matrix + at(row, bytes) + offset);
}

/// The file's layout. `lanes`, a power of two, share each row.
template <stored_format Format, int Chunk, class Epilogue>
__global__ void __launch_bounds__(matvec_rows_shape::threads) matvec_rows(product p, int lanes, Epilogue finish) {
  const block_tile tile(p, Chunk);
  if (!tile.weights) return;
  const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
  const int row = (blockIdx.x * (matvec_rows_shape::threads >> shift)) + (threadIdx.x >> shift);
  const int read_row = min(row, p.weights.rows - 1);
  if constexpr (block_format<Format>) prefetch_row<Format>(tile.weights, p.in.columns, read_row, lane, lanes);
  const std::uint32_t* book = share_codebook<Format>();
  if constexpr (has_codebook<Format>) __syncthreads();

  float sums[Chunk] = {};
  add_row_part<Format>(sums, tile.weights, read_row, lane, lanes, p.in, tile, book);
  __shared__ float of_warp[Chunk][matvec_rows_shape::threads / warp_size];
  MORAINE_UNROLL
  for (int c = 0; c < Chunk; ++c) {
    for (int step = 1; step < min(lanes, warp_size); step *= 2) sums[c] += __shfl_xor_sync(all_lanes, sums[c], step);
    if (lanes > warp_size && lane_id() == 0) of_warp[c][warp_id()] = sums[c];
  }
  if (lanes > warp_size) __syncthreads();
  if (lane != 0 || row != read_row) return;
  MORAINE_UNROLL
  for (int c = 0; c < Chunk; ++c) {
    for (int warp = 1; warp < lanes / warp_size; ++warp) sums[c] += of_warp[c][warp_id() + warp];
    if (c < tile.count) finish(tile.first + c, row, sums[c]);
  }
}

/// 32 rows of gate and of up for one pair, with SwiGLU and the quantizing for the down product fused.
template <stored_format Format>
__global__ void __launch_bounds__(matvec_rows_shape::swiglu_threads, 2)
    matvec_swiglu(product gate, std::int64_t gate_to_up, activations out) {
  constexpr int lanes = matvec_rows_shape::swiglu_lanes;
  const block_tile tile(gate, 1);
  if (!tile.weights) return;
  const int index = threadIdx.x / lanes, lane = threadIdx.x % lanes;
  const int row = blockIdx.x * group_size + index % group_size;
  const std::byte* matrix = tile.weights + (index < group_size ? 0 : gate_to_up);
  prefetch_row<Format>(matrix, gate.in.columns, row, lane, lanes);
  const std::uint32_t* book = share_codebook<Format>();
  if constexpr (has_codebook<Format>) __syncthreads();

  float sums[1] = {};
  add_row_part<Format>(sums, matrix, row, lane, lanes, gate.in, tile, book);
  __shared__ quad both[2 * group_size / 4];
  const float sum = lane_sum<lanes>(sums[0]);
  if (lane == 0) both[index / 4].v[index % 4] = sum;
  __syncthreads();
  if (threadIdx.x >= 8) return;
  store_activations(out, at(tile.first, out.columns) + blockIdx.x * group_size + 4 * threadIdx.x,
                    silu(both[threadIdx.x]) * both[threadIdx.x + 8]);
}

/// A piece of the tile layout in registers. Offsets must be constants by the time the compiler is done.
template <block_format Format>
struct held_piece {
  using tiles = layout::tiles;
  static constexpr int bytes = row_bytes<Format>(tiles::width);
  std::uint32_t word[bytes / 4 + 2] = {};

  template <int Offset = 0>
  __device__ __forceinline__ void read(const std::byte* tile, int row) {
    if constexpr (Offset < bytes) {
      constexpr int turn = tiles::turn_bytes(bytes, Offset);
      const auto part = load_bytes<turn>(tile + Offset * tiles::height + row * turn);
      MORAINE_UNROLL
      for (int i = 0; i < (turn + 3) / 4; ++i) word[Offset / 4 + i] = part[i];
      read<Offset + turn>(tile, row);
    }
  }

  struct block {
    static constexpr int alignment = any_alignment;
    const held_piece& piece;
    int start;

    template <int Bytes>
    __device__ __forceinline__ packed_bytes<Bytes> load(int offset) const {
      const int first = (start + offset) / 4, skip = (start + offset) % 4;
      packed_bytes<Bytes> out;
      MORAINE_UNROLL
      for (int i = 0; i < (Bytes + 3) / 4; ++i) {
        const std::uint32_t low = piece.word[first + i];
        out.word[i] =
            skip + min(Bytes, 4) <= 4 ? low >> (8 * skip) : __funnelshift_r(low, piece.word[first + i + 1], 8 * skip);
      }
      if constexpr (Bytes < 4) out.word[0] &= (1U << (8 * Bytes)) - 1;
      return out;
    }
  };
};

/// The tile layout. A thread asks for its whole piece before anything else, and unpacks it with constant shifts.
template <block_format Format, int Chunk, class Epilogue>
__global__ void __launch_bounds__(256) matvec_tiles(product p, matvec_tiles_shape shape, Epilogue finish) {
  using tiles = layout::tiles;
  using piece_type = held_piece<Format>;
  constexpr int groups = tiles::width / group_size, block_groups = Format::weights_per_block / group_size;
  __shared__ float partial[Chunk][256];
  static_assert(
      Chunk * matvec_tiles_shape(8192).token_bytes() + sizeof partial + codebook_bytes<Format>() <= shared_limit(75),
      "too much shared memory for Turing");
  const int round_groups = shape.slots * groups;
  auto* codes = ptx::dynamic_shared<std::int8_t>();  // (Chunk, round_groups, 32)
  auto* scales = reinterpret_cast<group_scale*>(codes + Chunk * round_groups * group_size);  // (Chunk, round_groups)

  const int first_token = blockIdx.y * Chunk, tokens = min(Chunk, p.in.rows - first_token);
  const int pieces = p.in.columns / tiles::width, bands = p.weights.rows / tiles::height;
  const int row = threadIdx.x % tiles::height, place = threadIdx.x / tiles::height;
  const int slot = place % shape.slots,
            band = min(static_cast<int>(blockIdx.x) * shape.bands + place / shape.slots, bands - 1);
  const std::uint32_t* book = nullptr;
  float sums[Chunk] = {};
  MORAINE_NO_UNROLL
  for (int first = 0; first < pieces; first += shape.slots) {
    const int round = min(shape.slots, pieces - first);
    const bool live = slot < round && place < shape.slots * shape.bands;
    piece_type piece;
    if (live) piece.read(p.weights.data + (at(band, pieces) + first + slot) * tiles::height * piece_type::bytes, row);
    if (first == 0) {
      book = share_codebook<Format>();
    } else {
      __syncthreads();
    }
    for (int g = threadIdx.x; g < round * groups; g += blockDim.x) {
      MORAINE_UNROLL
      for (int c = 0; c < Chunk; ++c) {
        const std::int64_t group = at(first_token + min(c, tokens - 1), pieces * groups) + first * groups + g;
        reinterpret_cast<packed_bytes<32>*>(codes)[c * round_groups + g] =
            reinterpret_cast<const packed_bytes<32>*>(p.in.codes)[group];
        scales[c * round_groups + g] = p.in.scales[group];
      }
    }
    __syncthreads();
    if (!live) continue;
    MORAINE_UNROLL
    for (int g = 0; g < groups; ++g) {
      const typename piece_type::block block{piece, g / block_groups * Format::block_bytes};
      const auto weights = Format::unpack(block, g % block_groups, book);
      MORAINE_UNROLL
      for (int c = 0; c < Chunk; ++c) {
        const int index = c * round_groups + slot * groups + g;
        sums[c] += group_dot<Format>(weights, codes + index * group_size, scales[index]);
      }
    }
  }

  MORAINE_UNROLL
  for (int c = 0; c < Chunk; ++c) partial[c][threadIdx.x] = sums[c];
  __syncthreads();
  const int rows_here = shape.bands * tiles::height;
  for (int item = threadIdx.x; item < tokens * rows_here; item += blockDim.x) {
    const int c = item / rows_here, local = item % rows_here, result_row = blockIdx.x * rows_here + local;
    const float* parts = &partial[c][local / tiles::height * shape.slots * tiles::height + local % tiles::height];
    float sum = 0;
    for (int s = 0; s < shape.slots; ++s) sum += parts[s * tiles::height];
    if (result_row < p.weights.rows) finish(first_token + c, result_row, sum);
  }
}

}  // namespace moraine::detail::cuda
