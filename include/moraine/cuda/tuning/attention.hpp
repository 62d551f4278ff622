// How attention's kernels are cut into blocks.
#pragma once

#include "moraine/core/fused_ops.hpp"
#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

/// The sizes of head that have a kernel.
inline constexpr std::array attention_head_sizes{64, 128, 256, 512};

constexpr launches launches_of(const op::prepare_heads& op, target /*gpu*/) {
  return by_warps(at(op.batch.rows, op.heads));
}

struct select_shape {
  static constexpr int warps = 4, warp_blocks = 32, threads = 512;

  MORAINE_INLINE static constexpr int tile_rows(const batch_view& batch) { return batch.one_run ? 16 : 1; }
};

constexpr launches launches_of(const op::select_blocks& op, target /*gpu*/) {
  using shape = select_shape;
  auto scoring = by_warps(op.score_stride() / shape::warp_blocks, shape::warps);
  scoring.y = ceil_div(op.batch.rows, shape::tile_rows(op.batch));
  return {scoring, {op.batch.rows, 1, shape::threads}};
}

/// A thread claims a line for each chosen block. Then four warps copy it: codes and scales, of keys and of values.
constexpr launches launches_of(const op::cache_blocks& op, target /*gpu*/) {
  const std::int64_t requests = at(op.batch.rows, op.budget);
  return {{ceil_div<std::int64_t>(requests, 256)}, {requests, 1, 4 * warp_size}};
}

/// A warp takes 16 queries of one KV head: the heads of `tile_rows` rows. When that makes too few warps to fill the
/// GPU, `splits` of them share the keys. The sums of a head beyond `widest` would not fit a warp's registers, so there
/// the two warps of a block each take half of the dimensions.
struct attend_shape {
  static constexpr int queries = 16, keys_per_step = 16, widest = 256;
  int group, tile_rows, tiles, splits;
  std::int64_t partials;  ///< At least rows * heads * splits, and never less for more rows or keys.
  int first_block = 0;    ///< Of one of the launches that `attend_round` asks for.

  MORAINE_INLINE static constexpr int parts(int size) { return size > widest ? 2 : 1; }
  MORAINE_INLINE static constexpr int warps(int size) { return size > widest ? 2 : 4; }

  constexpr attend_shape(const op::attend& op, target gpu)
      : group(op.heads / op.keys.heads),
        tile_rows(op.batch.one_run && !op.blocks ? queries / group : 1),
        tiles(ceil_div(op.batch.rows, tile_rows)),
        splits(0),
        partials(0) {
    const int rows = op.batch.rows, most = std::min(256, ceil_div(op.most_tokens(), 2 * keys_per_step));
    const int wanted = std::max(1, 8 * gpu.multiprocessors / (op.keys.heads * parts(op.keys.size)));
    splits = std::clamp(wanted / tiles, 1, most);
    partials = op.heads * std::min(at(rows, most), std::max<std::int64_t>(rows, at(wanted, queries / group)));
  }
};

constexpr launches launches_of(const op::attend& op, target gpu) {
  const attend_shape shape(op, gpu);
  const int parts = attend_shape::parts(op.keys.size), warps = attend_shape::warps(op.keys.size);
  auto first = by_warps(at(shape.tiles, op.keys.heads) * shape.splits * parts, warps);
  first.shared_bytes = warps * attend_shape::queries * (op.keys.size / parts) * 2;
  if (shape.splits == 1) return {first, by_fours(op.batch.rows, op.out.columns)};
  return {first, by_warps(at(op.batch.rows, op.out.columns / group_size), 8)};
}

/// The blocks of one launch. Rows go through their lists of blocks in ascending order, so those that start together
/// find in the L2 cache what their neighbours have just read. Where a head's KV is too large to stay there, a launch
/// has only as many rows as the card holds.
constexpr std::int64_t attend_round(const op::attend& op, target gpu, int cache_bytes) {
  const std::int64_t pages = ceil_div(op.batch.position_limit, page_tokens);
  const bool stays = pages * (op.keys.page_bytes() + op.values.page_bytes()) <= at(op.keys.heads, cache_bytes);
  if (!op.blocks || op.batch.rows <= max_step_rows || stays) return launches_of(op, gpu)[0].x;
  return 8 * gpu.multiprocessors / attend_shape::warps(op.keys.size);
}

/// Each partial result is a vector, its largest score and its sum of weights.
constexpr std::size_t workspace_bytes(const op::attend& op, target gpu) {
  return attend_shape(op, gpu).partials * (op.keys.size + 2) * sizeof(float);
}

}  // namespace moraine::detail::cuda
