// Attention over paged KV, dense or over chosen blocks. Keys and values go from memory straight to the tensor cores.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/warp/head_scores.cuh"
#include "moraine/cuda/warp/history.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

static __global__ void __launch_bounds__(128) prepare_heads_kernel(op::prepare_heads op) {
  constexpr int per_lane = op::max_head_size / warp_size;
  __shared__ float of_warp[4][op::max_head_size];
  const int row = warp_in_grid() / op.heads, head = warp_in_grid() % op.heads;
  if (row >= op.batch.rows) return;
  const row_info info = op.batch.info[row];
  const int pooled = op.out ? 1 : 1 << op.pages.token_shift;
  if ((info.position + 1) % pooled != 0) return;

  float x[per_lane] = {}, squares = 0;
  for (int back = pooled - 1; back >= 0; --back) {
    const float* in =
        earlier_row(op.in, op.history, pooled - 1, op.heads * op.head_stride, row, info, back) + head * op.head_stride;
    MORAINE_UNROLL
    for (int i = 0; i < per_lane; ++i)
      x[i] += i * warp_size + lane_id() < op.size ? in[i * warp_size + lane_id()] / pooled : 0;
  }
  MORAINE_UNROLL
  for (int i = 0; i < per_lane; ++i) squares += x[i] * x[i];
  const float inverse = rsqrtf(lane_sum(squares) / op.size + op.epsilon);
  float* values = of_warp[warp_id()];
  MORAINE_UNROLL
  for (int i = 0; i < per_lane; ++i) {
    const int d = i * warp_size + lane_id();
    if (d < op.size) values[d] = op.gain ? x[i] * inverse * op.gain[d] : x[i];
  }
  __syncwarp();
  for (int pair = lane_id(); pair < op.turn.pairs; pair += warp_size) {
    float sine = 0, cosine = 0;
    sincosf(static_cast<float>(info.position + 1 - pooled) * op.turn.frequencies[pair], &sine, &cosine);
    const int first = op.turn.adjacent ? 2 * pair : pair, second = first + (op.turn.adjacent ? 1 : op.turn.pairs);
    const float a = values[first] * op.turn.magnitude, b = values[second] * op.turn.magnitude;
    values[first] = a * cosine - b * sine;
    values[second] = a * sine + b * cosine;
  }
  __syncwarp();
  std::uint16_t* out =
      op.out ? op.out + at(warp_in_grid(), op.size) : op.pages.find(info.sequence, head, info.position);
  for (int d = lane_id(); d < op.size; d += warp_size) out[d] = to_f16(op.scale * values[d]);
}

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

/// For each (row, head, split): a vector, and its largest score and sum of weights.
struct partial_results {
  float* vectors;
  float2* totals;

  partial_results(const op::attend& op, const attend_shape& shape)
      : vectors(reinterpret_cast<float*>(op.workspace)),
        totals(reinterpret_cast<float2*>(vectors + shape.partials * op.keys.size)) {}
};

/// Below every real score, and finite so that differences are too.
inline constexpr float no_score = -1e30F;

template <int Size>
__global__ void __launch_bounds__(attend_shape::warps* warp_size)
    attend_kernel(op::attend op, attend_shape shape, partial_results partial) {
  constexpr int step = attend_shape::keys_per_step;
  const int tile = warp_in_grid() % shape.tiles, kv_head = warp_in_grid() / shape.tiles % op.keys.heads;
  const int split = warp_in_grid() / shape.tiles / op.keys.heads;
  if (split >= shape.splits) return;
  const int lane = lane_id(), g = lane / 4, t = lane % 4;
  const int first_row = tile * shape.tile_rows, last_row = min(first_row + shape.tile_rows, op.batch.rows) - 1;
  const row_info last = op.batch.info[last_row];
  const attended list(op, last_row, last.position);

  // This thread's queries, g and g + 8. Spare ones repeat the last row, and are not written.
  uint4* queries = ptx::dynamic_shared<uint4>() + warp_id() * (Size / 16) * warp_size + lane;
  int query_index[2], counts[2];
  bool live[2];
  MORAINE_UNROLL
  for (int h = 0; h < 2; ++h) {
    const int wanted = first_row + (g + 8 * h) / shape.group, row = min(wanted, last_row);
    live[h] = wanted == row;
    counts[h] = list.count - (last_row - row);
    query_index[h] = row * op.heads + kv_head * shape.group + (g + 8 * h) % shape.group;
    MORAINE_UNROLL
    for (int j = 0; j < Size / 32; ++j)
      queries[(2 * j + h) * warp_size] = load_eight(op.queries + at(query_index[h], Size) + 32 * j + 8 * t);
  }

  const int share = round_up(ceil_div(list.count, shape.splits), step), end = min(list.count, (split + 1) * share);
  // Entries past the end read the last one: an unwritten page could hold NaN, which a weight of zero would not hide.
  const auto find_entry = [&](int first) {
    const int position = list.position(min(first + lane % step, list.count - 1));
    return static_cast<int>(static_cast<std::uint64_t>(op.keys.find(last.sequence, kv_head, position) - op.keys.data) /
                            Size);
  };
  float sums[Size / 8][4] = {}, largest[2] = {no_score, no_score}, total[2] = {};
  int next_entry = find_entry(split * share);
  for (int first = split * share; first < end; first += step) {
    const int entry = next_entry;
    next_entry = find_entry(first + step);
    const auto vector_of = [&](const paged_view& pages, int key) {
      return pages.data + at(__shfl_sync(all_lanes, entry, key), Size);
    };
    const std::uint16_t* keys[2] = {vector_of(op.keys, g) + 8 * t, vector_of(op.keys, g + 8) + 8 * t};
    const std::uint16_t* values[4];
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = vector_of(op.values, 2 * t + i % 2 + i / 2 * 8) + 8 * g;

    float scores[2][4] = {};
    MORAINE_UNROLL
    for (int i = 0; i < Size / 16; ++i) {
      add_scores(scores[i % 2], queries[i / 2 * 2 * warp_size], queries[(i / 2 * 2 + 1) * warp_size],
                 load_eight(keys[i % 2] + i / 2 * 32));
    }
    std::uint32_t weights[4];
    float rescale[2];
    MORAINE_UNROLL
    for (int h = 0; h < 2; ++h) {
      float s[4];
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i)
        s[i] = first + 2 * t + i % 2 + i / 2 * 8 < counts[h] ? scores[i / 2][2 * h + i % 2] : 2 * no_score;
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
      for (int i = 0; i < Size / 2; ++i) sums[i / 4][i % 4] *= rescale[i % 4 / 2];
    }
    // Column g of fragment 8c + i is dimension 64c + 8g + i, so again each thread loads 16 bytes.
    MORAINE_UNROLL
    for (int c = 0; c < Size / 64; ++c) {
      packed_bytes<16> v[4];
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i) v[i] = same_bits<packed_bytes<16>>(load_eight(values[i] + 64 * c));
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
    if (t == 0) partial.totals[index] = {largest[h], sum};
    MORAINE_UNROLL
    for (int i = 0; i < Size / 16; ++i) {
      const int fragment = i / 4 * 8 + i % 2 * 4, e = 2 * h + i / 2 % 2;
      const quad four{sums[fragment][e], sums[fragment + 1][e], sums[fragment + 2][e], sums[fragment + 3][e]};
      four.store(partial.vectors + index * Size + i / 4 * 64 + 16 * t + i % 4 * 4);
    }
  }
}

/// A warp merges the splits of one group of 32 outputs, gates it and stores it.
static __global__ void merge_attention_kernel(op::attend op, int splits, partial_results partial) {
  const int groups = op.keys.size / group_size, query = warp_in_grid() / groups;
  if (query >= op.batch.rows * op.heads) return;
  const int column = warp_in_grid() % groups * group_size + lane_id() % 8 * 4;
  const float2* totals = partial.totals + at(query, splits);
  float top = no_score, total = 0;
  for (int s = lane_id(); s < splits; s += warp_size) top = fmaxf(top, totals[s].x);
  top = lane_max(top);
  quad sum{};
  MORAINE_UNROLL_4
  for (int s = lane_id() / 8; s < splits; s += 4) {
    const float weight = __expf(totals[s].x - top);
    total += weight * totals[s].y;
    sum = sum + quad::load(partial.vectors + (at(query, splits) + s) * op.keys.size + column) * weight;
  }
  total = lane_sum<warp_size, 8>(total);
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) sum.v[i] = lane_sum<warp_size, 8>(sum.v[i]) / total;
  if (lane_id() >= 8) return;
  if (op.gate) sum = sum * sigmoid(quad::load(op.gate + at(query, op.gate_stride) + column));
  store_activations(op.out, at(query, op.keys.size) + column, sum);
}

}  // namespace moraine::detail::cuda
