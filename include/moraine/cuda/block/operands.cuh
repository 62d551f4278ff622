// What all product kernels start from and end with: a block's tile, the format's codebook, and the plain epilogue.
#pragma once

#include "moraine/cuda/product.hpp"
#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/warp/math.cuh"
#include "moraine/format/layout.hpp"

namespace moraine::detail::cuda {

/// Tile `blockIdx.y` of a product.
struct block_tile {
  const std::byte* weights;  ///< Null if the tile is to be skipped.
  int first, count;
  const std::int32_t* row_of;

  __device__ __forceinline__ block_tile(const product& p, int chunk) : row_of(p.work.row_of) {
    if (p.work.tiles) {
      const op::expert_tile tile = p.work.tiles[blockIdx.y];
      weights = tile.expert ? tile.expert + p.offset : nullptr;
      first = tile.first;
      count = tile.count;
    } else {
      weights = p.weights.data;
      first = blockIdx.y * chunk;
      count = min(chunk, p.in.rows - first);
    }
  }

  /// Tokens past the end read the last one, so that loads need no guard.
  __device__ __forceinline__ int input_row(int index) const {
    const int pair = first + min(index, count - 1);
    return row_of ? row_of[pair] : pair;
  }
};

/// What the matrix at `weights` makes of the sums of one row, if the product `has_terms`: a dense one's scale, or an
/// expert's scale and bias.
struct row_terms {
  float scale, bias;

  __device__ __forceinline__ row_terms(const product& p, const std::byte* weights, int row)
      : scale(p.weights.scale ? *p.weights.scale : p.terms.scale_of(weights - p.offset, row)),
        bias(p.terms.bias_of(weights - p.offset, row)) {}

  __device__ __forceinline__ float operator()(float sum) const { return fmaf(sum, scale, bias); }
};

__device__ __forceinline__ float with_terms(const product& p, const std::byte* weights, int row, float sum) {
  return p.has_terms ? row_terms(p, weights, row)(sum) : sum;
}

/// The same for a thread's fragments of 32 rows from its own `first` on. `each(change)` calls `change` with the
/// fragments of each 8 tokens.
template <class Each>
__device__ __forceinline__ void apply_terms(const product& p, const std::byte* weights, int first, Each each) {
  if (!p.has_terms) return;
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const row_terms terms(p, weights, min(first + 8 * i, p.weights.rows - 1));
    each([&](float (&sums)[2][4]) {
      float* two = sums[i / 2] + i % 2 * 2;
      two[0] = terms(two[0]), two[1] = terms(two[1]);
    });
  }
}

template <class Book>
__device__ const auto device_codebook = Book::table;

/// Starts a copy of the format's codebook in shared memory, which is ready after `await_all_copies`.
template <class Format>
__device__ __forceinline__ const std::uint32_t* share_codebook() {
  if constexpr (has_codebook<Format>) {
    constexpr int count = codebook_bytes<Format>() / 16;
    __shared__ uint4 book[count];
    const auto* from = reinterpret_cast<const uint4*>(device_codebook<typename Format::codebook>.word);
    MORAINE_NO_UNROLL
    for (int i = threadIdx.x; i < count; i += blockDim.x) ptx::start_copy(book + i, from + i);
    return reinterpret_cast<const std::uint32_t*>(book);
  } else {
    return nullptr;
  }
}

/// Group `group` of a row.
template <block_format Format, layout_for<Format> Layout>
__device__ __forceinline__ code_group load_group(const std::byte* matrix, int columns, int row, unsigned group,
                                                 const std::uint32_t* book) {
  constexpr unsigned groups = Format::weights_per_block / group_size;
  return Format::unpack(Layout::template block<Format>(matrix, columns, row, group / groups), group % groups, book);
}

/// Hands on what a thread has of its first or second token, in the fragments of 32 rows from its own `first` on.
template <class Epilogue>
__device__ __forceinline__ void finish_rows(const Epilogue& finish, int token_index, int first, int rows,
                                            const float (&sums)[2][4], int second) {
  const auto hand = [&](int i) { finish(token_index, first + 8 * i, sums[i / 2][i % 2 * 2 + second]); };
  if (first + 24 < rows) return hand(0), hand(1), hand(2), hand(3);  // These share their addressing.
  MORAINE_UNROLL
  for (int i = 0; i < 3; ++i) {
    if (first + 8 * i < rows) hand(i);
  }
}

/// An epilogue gets each result once, with its token (or pair) and its row of the matrix.
struct store_results {
  float* out;
  int stride;
  const float* bias = nullptr;
  float scale = 1;

  __device__ __forceinline__ void operator()(int token_index, int row, float value) const {
    (out + at(token_index, stride))[row] = finished(row, value);
  }

  __device__ __forceinline__ float finished(int row, float value) const {
    return scale * (bias ? value + __ldg(bias + row) : value);
  }
};

/// For a step. See `op::linear::mirror`.
struct mirror_results : store_results {
  float* mirror = nullptr;

  __device__ __forceinline__ void operator()(int token_index, int row, float value) const {
    const std::int64_t index = at(token_index, stride) + row;
    out[index] = value = finished(row, value);
    if (mirror) mirror[index] = value;
  }
};

}  // namespace moraine::detail::cuda
