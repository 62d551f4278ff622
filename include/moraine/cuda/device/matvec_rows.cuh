// A quantized matrix in the file's layout, times the tokens of a step. Its blocks start at any even or odd address,
// so whole rows go to shared memory in aligned copies, and are picked apart there.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/warp/hadamard.cuh"
#include "moraine/cuda/warp/jobs.cuh"
#include "moraine/cuda/warp/piece.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

/// The bytes begin `offset + start % 16` into shared memory.
__device__ __forceinline__ void fetch_rows(int offset, const std::byte* matrix, std::int64_t start, int bytes) {
  const int skew = start % 16, whole = (skew + bytes) & ~15;
  const std::byte* from = matrix + start - skew;
  std::byte* own = ptx::weight_target(offset + 16 * threadIdx.x);
  MORAINE_NO_UNROLL
  for (int i = 16 * threadIdx.x; i < whole; i += 16 * blockDim.x, own += 16 * blockDim.x)
    ptx::start_weight_copy(own, from + i);
  if (const int i = whole + threadIdx.x; i < skew + bytes) ptx::dynamic_shared<std::byte>()[offset + i] = from[i];
}

/// The block starts to copy a job's inputs, or computes and quantizes them from their gate and up products.
__device__ __forceinline__ void share_inputs(std::byte* inputs, int token_bytes, const product& p,
                                             const step_job& job) {
  const int columns = p.in.columns, groups = columns / group_size;
  if (!p.gate) {
    MORAINE_NO_UNROLL
    for (int c = 0; c < job.count; ++c)
      shared_groups::fetch(inputs + c * token_bytes, p.in, at(job.inputs[c], groups), groups);
    return;
  }
  MORAINE_NO_UNROLL
  for (int c = 0, column = 4 * threadIdx.x;; column += 4 * blockDim.x) {
    for (; column >= columns && c < job.count; column -= columns) ++c;
    if (c == job.count) return;
    const std::int64_t index = at(job.pairs[c], p.gate_stride) + column;
    const shared_groups piece(inputs + c * token_bytes, column / 256U * 8);
    quad x = activate(p.form, quad::load(p.gate + index), quad::load(p.up + index));
    if (p.weights.rotation) {  // Rows are then whole blocks of 128, so a warp's lanes stay together.
      x = x * quad::load(p.weights.rotation.factors + column);
      butterflies(x.v);
      MORAINE_UNROLL
      for (float& each : x.v) each = lane_hadamard<warp_size>(each);
    }
    store_activations({.codes = piece.codes, .scales = piece.scales}, column % 256U, x);
  }
}

/// Blocks wait for their weights in turn, so registers are rationed to let several share a multiprocessor. Turing's
/// holds only 1,024 threads.
#if __CUDA_ARCH__ >= 800
inline constexpr int rationed_blocks = matvec_rows_shape::most_blocks;
#else
inline constexpr int rationed_blocks = 1024 / matvec_rows_shape::most_threads;
#endif

/// Neighbouring threads take the same piece of neighbouring rows, so they read the same activations.
template <block_format Format, class Epilogue>
__global__ void __launch_bounds__(matvec_rows_shape::most_threads, rationed_blocks)
    matvec_rows(product p, matvec_rows_shape shape, Epilogue finish) {
  const int groups = p.in.columns / group_size, items = shape.height * shape.pieces;
  std::byte* rows = ptx::dynamic_shared<std::byte>();
  std::byte* inputs = rows + shape.buffers * shape.weight_bytes;
  auto* partials = reinterpret_cast<float*>(inputs + shape.tokens * shape.token_bytes);  // (buffers, tokens, items)
  auto* jobs = reinterpret_cast<step_job*>(partials + shape.buffers * shape.tokens * items);
  auto& range = *reinterpret_cast<int2*>(jobs + shape.pairs);

  const std::uint32_t* book = share_codebook<Format>();
  // The kernel before `expert_down` admits it only once the tiles and the experts are there.
  const bool awaits_tiles = p.work.tiles && !p.gate;
  if (awaits_tiles) ptx::await_earlier();
  if (warp_id() == 0) {
    const int count = list_jobs(jobs, p, shape), own = blockIdx.x;
    range = shape.stays() ? own_rounds(jobs, count, shape.rounds) : int2{own, min(own + 1, count * shape.rounds)};
  }
  __syncthreads();
  int left = range.y - range.x;
  if (left <= 0) return ptx::await_all_copies(), ptx::await_earlier();
  const step_job* job = jobs + range.x / shape.rounds;
  int first_row = range.x % shape.rounds * shape.height;
  const auto fetch = [&](int buffer, const step_job* of, int first) {
    fetch_rows(buffer * shape.weight_bytes, of->weights, at(first, p.row_bytes),
               min(shape.height, p.weights.rows - first) * p.row_bytes);
  };
  fetch(0, job, first_row);  // The weights come from farthest away, so they are asked for first.
  if (!awaits_tiles) ptx::await_earlier();
  share_inputs(inputs, shape.token_bytes, p, *job);
  ptx::await_all_copies();

  MORAINE_NO_UNROLL
  for (int buffer = 0; left > 0; buffer ^= 1) {
    const int count = job->count, height = min(shape.height, p.weights.rows - first_row);
    const bool ends_job = first_row + height == p.weights.rows;
    const unsigned start = buffer * shape.weight_bytes + static_cast<unsigned>(first_row) * p.row_bytes % 16;
    if (--left > 0) fetch(buffer ^ 1, ends_job ? job + 1 : job, ends_job ? 0 : first_row + height);
    if (p.terms.bias != 0 && threadIdx.x < height)  // Otherwise each round would end with a wait for VRAM.
      ptx::prefetch_to_l2(p.terms.bias_at(job->weights - p.offset, first_row + threadIdx.x));
    float* partial = partials + buffer * shape.tokens * items;
    MORAINE_NO_UNROLL
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      const int index = item >> shape.height_bits, row = item - index * shape.height;
      if (row >= height) continue;
      const shared_piece<Format> piece(rows, start + row * p.row_bytes + index * shared_piece<Format>::bytes);
      const int live = Format::weights_per_block == 256 ? piece.groups : groups - index * piece.groups;
      float sums[product::matvec_chunk] = {};
      const shared_groups in(inputs, index * piece.groups);
      // The usual case. Without branches, one group's lookups overlap another's arithmetic.
      if (count == 1 && live >= piece.groups) {
        add_piece<Format>(sums, piece, piece.groups, book, in, 1, 0);
      } else {
        add_piece<Format>(sums, piece, live, book, in, count, shape.token_bytes);
      }
      MORAINE_UNROLL
      for (int c = 0; c < product::matvec_chunk; ++c) {
        if (c < count) partial[c * items + item] = sums[c];
      }
    }
    ptx::await_all_copies();
    if (ends_job && left > 0) share_inputs(inputs, shape.token_bytes, p, job[1]);

    MORAINE_NO_UNROLL
    for (int item = threadIdx.x; item < count * shape.height; item += blockDim.x) {
      const int c = item >> shape.height_bits, row = item - c * shape.height;
      if (row >= height) continue;
      float sum = 0;
      MORAINE_UNROLL_4
      for (int index = 0; index < shape.pieces; ++index) sum += partial[c * items + index * shape.height + row];
      finish(job->pairs[c], first_row + row, with_terms(p, job->weights, first_row + row, sum));
    }
    first_row += height;
    if (ends_job) {
      ++job;
      first_row = 0;
      ptx::await_all_copies();
    }
  }
}

}  // namespace moraine::detail::cuda
