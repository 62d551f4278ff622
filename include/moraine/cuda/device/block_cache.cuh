// The cache of attention blocks. It is direct-mapped: one kernel settles who gets each line, and the next one copies.
#pragma once

#include "moraine/cuda/shapes.hpp"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

struct line_tags {
  /// The claim of a block that the line already holds. It beats every ticket.
  static constexpr std::int32_t keep = 0x7fffffff;

  std::int32_t block;  ///< A `block_place::tag`, or 0.
  std::int32_t claim;  ///< 0 between operations.
};
static_assert(sizeof(line_tags) == block_cache::tag_words * sizeof(std::int32_t));

/// Where the block with a given token belongs. Blocks are numbered through the pages, so sequences that share a page
/// share its lines, and a context no longer than the cache has no conflicts if its pages are consecutive.
struct block_place {
  std::int32_t tag;
  int line;
  line_tags* tags;

  __device__ __forceinline__ block_place(const block_cache& cache, int page, int position, int block_shift) {
    const unsigned number = page * (page_tokens >> block_shift) + (position % page_tokens >> block_shift);
    tag = number + 1;
    line = number % cache.lines;
    tags = reinterpret_cast<line_tags*>(cache.tags) + line;
  }

  __device__ __forceinline__ bool held() const { return tags->block == tag; }
};

struct kv_pair {
  kv_vector key, value;
};

/// `Op` is `op::attend` or `op::cache_blocks`.
template <class Op>
__device__ __forceinline__ kv_pair in_line(const Op& op, int line, int head, int position) {
  const int tokens = 1 << op.block_shift, index = head * tokens + (position & (tokens - 1));
  const kv_layout keys = op.keys.layout(tokens), values = op.values.layout(tokens);
  std::byte* start = op.cache.data + line * block_cache::line_bytes(op.keys, op.values, op.block_shift);
  return {keys.find(start, index), values.find(start + keys.bytes(), index)};
}

/// One entry of `op.blocks`.
struct block_request {
  int position = 0, page = -1;  ///< No page: there is nothing to cache.
  std::int32_t ticket;

  __device__ __forceinline__ block_request(const op::cache_blocks& op, int index) : ticket(index + 1) {
    const row_info info = op.batch.info[index / op.budget];
    const int block = op.blocks[index];
    if (block < 0 || block >= (info.position - info.offset) >> op.block_shift) return;
    position = block << op.block_shift;
    page = op.keys.page_of(info.sequence, position);
  }
};

MORAINE_KERNEL void claim_lines_kernel(op::cache_blocks op) {
  ptx::await_earlier();
  if (thread_in_grid() >= at(op.batch.rows, op.budget)) return;
  const block_request request(op, static_cast<int>(thread_in_grid()));
  if (request.page < 0) return;
  const block_place place(op.cache, request.page, request.position, op.block_shift);
  atomicMax(&place.tags->claim, place.held() ? line_tags::keep : request.ticket);
}

/// A warp copies `heads` stretches of `length` words, which lie `stride` apart, to adjacent places. Each load crosses
/// the link, so several are started before the first store.
template <class Word>
__device__ __forceinline__ void gather_heads(Word* to, const Word* from, int heads, int length, int stride) {
  constexpr int depth = 4;
  for (int first = lane_id(); first < heads * length; first += depth * warp_size) {
    Word words[depth] = {};
    MORAINE_UNROLL
    for (int i = 0; i < depth; ++i) {
      const int index = first + i * warp_size;
      if (index < heads * length) words[i] = __ldg(from + index / length * stride + index % length);
    }
    MORAINE_UNROLL
    for (int i = 0; i < depth; ++i) {
      if (first + i * warp_size < heads * length) to[first + i * warp_size] = words[i];
    }
  }
}

/// A thread block for each request. Only the one whose ticket stands writes the line, and every claim is withdrawn.
MORAINE_KERNEL void __launch_bounds__(4 * warp_size) fill_lines_kernel(op::cache_blocks op) {
  ptx::await_earlier();
  const block_request request(op, blockIdx.x);
  if (request.page < 0) return;
  const block_place place(op.cache, request.page, request.position, op.block_shift);
  bool won = false;
  if (threadIdx.x == 0) won = atomicCAS(&place.tags->claim, request.ticket, 0) == request.ticket;
  if (threadIdx.x == warp_size) atomicCAS(&place.tags->claim, line_tags::keep, 0);
  if (won) place.tags->block = place.tag;
  if (!__syncthreads_or(won)) return;

  const bool of_keys = warp_id() < 2;
  const paged_view pages = of_keys ? op.keys : op.values;
  const kv_pair line = in_line(op, place.line, 0, 0);
  const kv_vector to = of_keys ? line.key : line.value, from = pages.in_page(request.page, 0, request.position);
  if (warp_id() % 2 == 0) {
    const int words = pages.layout().code_bytes() / 16;
    gather_heads(reinterpret_cast<uint4*>(to.codes), reinterpret_cast<const uint4*>(from.codes), pages.heads,
                 words << op.block_shift, words * page_tokens);
  } else {
    const int scales = pages.layout().scales();
    gather_heads(to.scales, from.scales, pages.heads, scales << op.block_shift, scales * page_tokens);
  }
}

}  // namespace moraine::detail::cuda
