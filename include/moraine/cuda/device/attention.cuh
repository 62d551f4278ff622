// Attention over paged KV, dense or over chosen blocks. Keys and values go from memory straight to the tensor cores.
#pragma once

#include "moraine/cuda/device/block_cache.cuh"
#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/shapes.hpp"
#include "moraine/cuda/warp/hadamard.cuh"
#include "moraine/cuda/warp/head_scores.cuh"
#include "moraine/cuda/warp/kv_piece.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

/// The tokens that a row attends to, as a list: those of its blocks, then those of the unfinished block.
struct attended {
  const std::int32_t* blocks;
  int shift, in_blocks = 0, tail_start = 0, count;

  __device__ __forceinline__ attended(const op::attend& op, int row, int position)
      : blocks(op.blocks ? op.blocks + at(row, op.budget) : nullptr), shift(op.block_shift), count(position + 1) {
    if (!blocks) return;
    tail_start = count >> shift << shift;
    in_blocks = min(tail_start, op.budget << shift);
    count += in_blocks - tail_start;
  }

  __device__ __forceinline__ int position(int index) const {
    return index < in_blocks ? (blocks[index >> shift] << shift) + (index & ((1 << shift) - 1))
                             : tail_start + index - in_blocks;
  }
};

/// Where a token's keys and values lie.
struct token_place {
  int position;
  int page;  ///< Or the complement of a line of the cache.

  /// Entries past the end are the last one: an unwritten page could hold NaN, which a weight of zero would not hide.
  __device__ __forceinline__ token_place(const op::attend& op, const attended& list, int sequence, int index) {
    index = min(index, list.count - 1);
    position = list.position(index);
    page = op.keys.page_of(sequence, position);
    if (op.cache.lines == 0 || index >= list.in_blocks) return;
    const block_place place(op.cache, page, position, op.block_shift);
    if (place.held()) page = ~place.line;
  }

  __device__ __forceinline__ kv_pair vectors(const op::attend& op, int head) const {
    if (page < 0) return in_line(op, ~page, head, position);
    return {op.keys.in_page(page, head, position), op.values.in_page(page, head, position)};
  }
};

/// For each (row, head, split): a vector, and its largest score and sum of weights.
struct partial_results {
  float* vectors;
  float2* totals;

  partial_results(const op::attend& op, const attend_shape& shape)
      : vectors(reinterpret_cast<float*>(op.workspace)),
        totals(reinterpret_cast<float2*>(vectors + shape.partials * op.keys.size)) {}
};

/// A vector from dimension `first` on, which begins a scale's span.
template <kv_element Element>
__device__ __forceinline__ kv_vector from_dimension(kv_vector whole, int first) {
  return {whole.codes + first * code_bits(Element) / 8, whole.scales + first / scale_span(Element)};
}

/// `Width` dimensions of each. Lanes that are 16 apart have the same token.
template <int Width>
__device__ __forceinline__ void prefetch_vectors(const kv_pair& token, const op::attend& op) {
  const bool key = lane_id() < 16;
  const int bytes = Width * code_bits(key ? op.keys.element : op.values.element) / 8;
  MORAINE_UNROLL
  for (int offset = 0; offset < 2 * Width; offset += 128) {
    if (offset < bytes) ptx::prefetch_to_l2((key ? token.key : token.value).codes + offset);
  }
}

/// Adds the scores of the block's other warp, which leaves both with the same sums. Rounds take two buffers in turn, so
/// that one barrier does.
__device__ __forceinline__ void add_other_half(float (&scores)[2][4], int round) {
  __shared__ quad shared[2][2][2 * warp_size];
  MORAINE_UNROLL
  for (int k = 0; k < 2; ++k)
    shared[round % 2][k][threadIdx.x] = {scores[k][0], scores[k][1], scores[k][2], scores[k][3]};
  __syncthreads();
  MORAINE_UNROLL
  for (int k = 0; k < 2; ++k) {
    const quad other = shared[round % 2][k][threadIdx.x ^ warp_size];
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) scores[k][i] += other.v[i];
  }
}

/// Below every real score, and finite so that differences are too.
inline constexpr float no_score = -1e30F;

template <int Size, kv_element Keys, kv_element Values>
__global__ void __launch_bounds__(attend_shape::warps(Size) * warp_size)
    attend_kernel(op::attend op, attend_shape shape, partial_results partial) {
  ptx::await_earlier();
  constexpr int step = attend_shape::keys_per_step, parts = attend_shape::parts(Size), width = Size / parts;
  using key_piece = kv_piece<Keys, width, 4>;
  using value_piece = kv_piece<Values, width, 8>;
  // The views already say so. As constants, these fold into the addresses.
  op.keys = {op.keys.data, op.keys.table, op.keys.table_stride, op.keys.heads, Size, 0, Keys};
  op.values = {op.values.data, op.keys.table, op.keys.table_stride, op.keys.heads, Size, 0, Values};
  const int task = (shape.first_block * attend_shape::warps(Size) + warp_in_grid()) / parts,
            own_part = warp_id() % parts * width;
  const int tile = task % shape.tiles, kv_head = task / shape.tiles % op.keys.heads;
  const int split = task / shape.tiles / op.keys.heads;
  if (split >= shape.splits) return;
  const int lane = lane_id(), g = lane / 4, t = lane % 4;
  const int first_row = tile * shape.tile_rows, last_row = min(first_row + shape.tile_rows, op.batch.rows) - 1;
  const row_info last = op.batch.info[last_row];
  const attended list(op, last_row, last.position);

  // This thread's queries, g and g + 8. Spare ones repeat the last row, and are not written.
  uint4* queries = ptx::dynamic_shared<uint4>() + warp_id() * (width / 16) * warp_size + lane;
  int query_index[2], counts[2];
  bool live[2];
  MORAINE_UNROLL
  for (int h = 0; h < 2; ++h) {
    const int wanted = first_row + (g + 8 * h) / shape.group, row = min(wanted, last_row);
    live[h] = wanted == row;
    counts[h] = list.count - (last_row - row);
    query_index[h] = row * op.heads + kv_head * shape.group + (g + 8 * h) % shape.group;
    MORAINE_UNROLL
    for (int j = 0; j < width / 32; ++j)
      queries[(2 * j + h) * warp_size] =
          load_eight(op.queries + at(query_index[h], Size) + own_part + key_piece::dimension(t, j));
  }

  const int oldest = op.variant.first_visible(list.count - (last_row - first_row));
  const int share = round_up(ceil_div(list.count - oldest, shape.splits), step);
  const int begin = oldest + split * share, end = min(list.count, begin + share);
  float sums[width / 8][4] = {}, largest[2] = {no_score, no_score}, total[2] = {};
  const auto vectors_at = [&](const token_place& place) {
    const kv_pair whole = place.vectors(op, kv_head);
    return kv_pair{from_dimension<Keys>(whole.key, own_part), from_dimension<Values>(whole.value, own_part)};
  };
  token_place next(op, list, last.sequence, begin + lane % step);
  for (int first = begin; first < end; first += step) {
    const kv_pair found = vectors_at(next);
    next = token_place(op, list, last.sequence, first + step + lane % step);
    if (op.batch.rows <= max_step_rows && op.cache.lines == 0) {  // Too few warps to hide one wait behind another.
      if (first == begin) prefetch_vectors<width>(found, op);
      if (first + step < end) prefetch_vectors<width>(vectors_at(next), op);
    }
    const kv_vector keys[2] = {key_piece::start(found.key, g, t), key_piece::start(found.key, g + 8, t)};
    kv_vector values[4];
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = value_piece::start(found.value, 2 * t + i % 2 + i / 2 * 8, g);

    float scores[2][4] = {};
    MORAINE_UNROLL
    for (int turn = 0; turn < key_piece::turns; ++turn) {
      key_piece pieces[2];
      MORAINE_UNROLL
      for (int k = 0; k < 2; ++k) pieces[k].load(keys[k], turn);
      MORAINE_UNROLL
      for (int i = 0; i < 2 * key_piece::eights; ++i) {
        const int j = turn * key_piece::eights + i / 2;
        add_scores(scores[i % 2], queries[2 * j * warp_size], queries[(2 * j + 1) * warp_size],
                   same_bits<uint4>(pieces[i % 2].eight(i / 2)));
      }
    }
    if constexpr (parts > 1) add_other_half(scores, (first - begin) / step);
    std::uint32_t weights[4];
    float rescale[2];
    MORAINE_UNROLL
    for (int h = 0; h < 2; ++h) {
      float s[4];
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i)
        s[i] = op.variant.visible(first + 2 * t + i % 2 + i / 2 * 8, counts[h])
                   ? key_piece::gain * scores[i / 2][2 * h + i % 2]
                   : 2 * no_score;
      const float top = fmaxf(largest[h], lane_max<4>(fmaxf(fmaxf(s[0], s[1]), fmaxf(s[2], s[3]))));
      rescale[h] = __expf(largest[h] - top);
      largest[h] = top;
      total[h] *= rescale[h];
      MORAINE_UNROLL
      for (int u = 0; u < 2; ++u) {
        const std::uint32_t even = to_f16(__expf(s[2 * u] - top)), odd = to_f16(__expf(s[2 * u + 1] - top));
        weights[2 * u + h] = even | odd << 16;
        total[h] += from_f16(even) + from_f16(odd);
      }
    }
    if (__any_sync(all_lanes, rescale[0] != 1 || rescale[1] != 1)) {
      MORAINE_UNROLL
      for (int i = 0; i < width / 2; ++i) sums[i / 4][i % 4] *= rescale[i % 4 / 2];
    }
    // Column g of fragment 8c + i is dimension(g, c) + i, so again each thread loads whole pieces.
    value_piece pieces[4];
    MORAINE_UNROLL
    for (int c = 0; c < width / 64; ++c) {
      packed_bytes<16> v[4];
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (c % value_piece::eights == 0) pieces[i].load(values[i], c / value_piece::eights);
        v[i] = pieces[i].eight(c % value_piece::eights);
      }
      MORAINE_UNROLL
      for (int i = 0; i < 8; ++i) {
        const std::uint32_t halves = i % 2 == 0 ? 0x5410 : 0x7632;
        ptx::mma_f16(sums[8 * c + i], weights, pick_bytes(v[0][i / 2], v[1][i / 2], halves),
                     pick_bytes(v[2][i / 2], v[3][i / 2], halves));
      }
    }
  }

  MORAINE_UNROLL
  for (int h = 0; h < 2; ++h) {
    const float sum = lane_sum<4>(total[h]);
    if (!live[h]) continue;
    const std::int64_t index = at(query_index[h], shape.splits) + split;
    if (t == 0 && own_part == 0) partial.totals[index] = {largest[h], sum};
    MORAINE_UNROLL
    for (int i = 0; i < width / 16; ++i) {
      const int fragment = i / 4 * 8 + i % 2 * 4, e = 2 * h + i / 2 % 2;
      const quad four{sums[fragment][e], sums[fragment + 1][e], sums[fragment + 2][e], sums[fragment + 3][e]};
      const int dimension = value_piece::dimension(2 * t + i / 2 % 2, i / 4) + i % 2 * 4;
      (four * value_piece::gain).store(partial.vectors + index * Size + own_part + dimension);
    }
  }
}

/// Four sums of one split. The first step in undoing H pairs their group of 32 with the other one of the same 64.
template <bool Quantized>
__device__ __forceinline__ quad split_sums(const float* vector, int column) {
  const quad own = quad::load(vector + column);
  if constexpr (Quantized) return quad::load(vector + (column ^ group_size)) + own * (column & group_size ? -1.F : 1.F);
  return own;
}

/// For batches that have one split.
template <bool Quantized>
__global__ void gate_attention_kernel(op::attend op, partial_results partial) {
  ptx::await_earlier();
  const own_quad own(op.keys.size);
  if (own.row >= op.batch.rows * op.heads) return;
  const auto [top, total] = partial.totals[own.row];
  quad sum = split_sums<Quantized>(partial.vectors + at(own.row, op.keys.size), own.column) *
             __fdividef(1, op.variant.denominator(total, top, own.row % op.heads));
  if constexpr (Quantized) sum = group_hadamard(sum) * hadamard_gain;
  if (op.gate) sum = sum * sigmoid(quad::load(op.gate + at(own.row, op.gate_stride) + own.column));
  store_activations(op.out, own.index, sum);
}

/// A warp merges the splits of one group of 32 outputs, gates it and stores it.
template <bool Quantized>
__global__ void merge_attention_kernel(op::attend op, int splits, partial_results partial) {
  ptx::await_earlier();
  const int groups = op.keys.size / group_size, query = warp_in_grid() / groups;
  if (query >= op.batch.rows * op.heads) return;
  const int column = warp_in_grid() % groups * group_size + lane_id() % 8 * 4;
  const float2* totals = partial.totals + at(query, splits);
  const quad gate = op.gate ? quad::load(op.gate + at(query, op.gate_stride) + column) : quad{};
  constexpr int together = 9;  // Loads in flight. A step of Flash-Next has 65 splits, which is then two rounds.
  float top = no_score, total = 0;
  quad sum{};
  for (int first = 0; first < splits; first += 4 * together) {
    quad parts[together] = {};
    float2 own[together];
    MORAINE_UNROLL
    for (int i = 0; i < together; ++i) {
      const int s = first + 4 * i + lane_id() / 8;
      own[i] = {no_score, 0};
      if (s >= splits) continue;
      own[i] = totals[s];
      parts[i] = split_sums<Quantized>(partial.vectors + (at(query, splits) + s) * op.keys.size, column);
    }
    const float earlier = top;
    MORAINE_UNROLL
    for (const float2 each : own) top = fmaxf(top, each.x);
    top = lane_max(top);
    total *= __expf(earlier - top);
    sum = sum * __expf(earlier - top);
    MORAINE_UNROLL
    for (int i = 0; i < together; ++i) {
      const float weight = __expf(own[i].x - top);
      total += weight * own[i].y;
      sum = sum + parts[i] * weight;
    }
  }
  total = op.variant.denominator(lane_sum<warp_size, 8>(total), top, query % op.heads);
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) sum.v[i] = __fdividef(lane_sum<warp_size, 8>(sum.v[i]), total);
  if constexpr (Quantized) sum = group_hadamard(sum) * hadamard_gain;
  if (lane_id() >= 8) return;
  if (op.gate) sum = sum * sigmoid(gate);
  store_activations(op.out, at(query, op.keys.size) + column, sum);
}

}  // namespace moraine::detail::cuda
