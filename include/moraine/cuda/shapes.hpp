// What each kernel needs, as plain C++ functions of the operation and the GPU. Launchers and the sizing backend both
// use them, so the planner knows every grid and workspace without CUDA.
#pragma once

#include "moraine/core/fused_ops.hpp"
#include "moraine/cuda/matmul_shapes.hpp"
#include "moraine/cuda/matvec_shapes.hpp"
#include "moraine/format/list.hpp"

namespace moraine::detail::cuda {

// Products

constexpr launch_shape shape_of(const product& p) { return p.windowed() ? matvec_launch(p) : matmul_launch(p); }

constexpr product product_of(const matrix_view& m, std::int64_t offset, const op::tile_list& work,
                             const activations& in) {
  const format_info& format = info_of(m.format);
  return {m, format.weights_per_block, static_cast<int>(format.row_bytes(m.columns)), offset, work, in};
}

constexpr product product_of(const op::linear& op, target gpu) {
  const int rows = op.in.rows;
  const bool window = rows <= max_window && !(op.weights.format == format_id::bf16 && op.in.bf16);
  int chunk = window ? (rows == 1 ? 1 : product::matvec_chunk) : rows <= 64 ? 32 : 128;
  if (window && !is_float(op.weights.format)) chunk = matvec_rows_shape(product_of(op.weights, 0, {}, op.in)).tokens;
  product p = product_of(op.weights, 0, {nullptr, ceil_div(rows, chunk), chunk, nullptr}, op.in);
  for_each_format([&]<class Format>(Format) {
    if constexpr (block_format<Format>) {
      if (Format::id != op.weights.format) return;
      p.terms = terms_of<Format>;
      p.shared_room = shared_limit(gpu.architecture) - codebook_bytes<Format>();
    }
  });
  return p;
}

constexpr product product_of(const op::tile_list& work, const op::expert_matrix& m, const activations& in) {
  return product_of({nullptr, m.format, layout_id::rows, m.rows, m.columns}, m.offset, work, in);
}

constexpr product product_of(const op::expert_down& op) {
  product p = product_of(op.work, op.weights, {op.pairs, op.weights.columns});
  p.gate_up = op.gate_up;
  return p;
}

constexpr launches launches_of(const op::linear& op, target gpu) { return shape_of(product_of(op, gpu)); }
constexpr launches launches_of(const op::linear_pair& op, target gpu) {
  return {shape_of(product_of(op.first, gpu)), shape_of(product_of(op.second, gpu))};
}
constexpr launches launches_of(const op::expert_down& op, target /*gpu*/) { return shape_of(product_of(op)); }
constexpr launches launches_of(const op::expert_linear& op, target /*gpu*/) {
  return shape_of(product_of(op.work, op.weights, op.in));
}

// Row by row

constexpr launches launches_of(const op::swiglu& op, target /*gpu*/) { return by_fours(op.out.rows, op.out.columns); }
constexpr launches launches_of(const op::convert& op, target /*gpu*/) { return by_fours(op.out.rows, op.out.columns); }
constexpr launches launches_of(const op::mix_streams& op, target /*gpu*/) {
  return by_fours(op.out.rows, op.out.columns);
}
constexpr launches launches_of(const op::find_peaks& op, target /*gpu*/) {
  return by_warps(at(op.rows, logit_view::runs(op.columns)));
}
constexpr launches launches_of(const op::ngram_conv& op, target /*gpu*/) {
  return by_fours(op.batch.rows, op.channels);
}
constexpr launches launches_of(const op::add_norm& op, target /*gpu*/) {
  return by_vectors(at(op.rows, op.streams), op.width);
}
constexpr launches launches_of(const op::ngram_gate& op, target /*gpu*/) {
  return by_vectors(at(op.rows, op.streams), op.width);
}

/// A window's first kernel has a block for each 16 rows of `down`, and one for `inject`, in each half of each stream.
/// The second has one for each 32 columns of the result.
struct read_streams_shape {
  static constexpr int slices = 2 * op::read_streams::streams, mix_threads = 512;
  static constexpr int mix_rows = op::read_streams::streams * group_size;
  static constexpr int token_stride = 2 * 128 + 64;  ///< Bytes of a warp's 128 inputs, and padding.

  /// What a slice leaves of a row: its sums for `down` and for `inject`, of its squares, and the gate of its delta.
  MORAINE_INLINE static constexpr int record_floats(int rank) { return rank + 16; }
  static constexpr int squares_place = 8, gate_place = 9;
  MORAINE_INLINE static constexpr std::int64_t all_record_floats(const op::read_streams& op) {
    return at(op.norm.rows, slices) * record_floats(op.down.rows);
  }

  MORAINE_INLINE static constexpr int line_bytes(int rank) { return 2 * rank + 16; }
};

struct streams_batch_shape {
  static constexpr int threads = 256, rows = 64;
  /// A stage has 32 columns of `down`, of `inject` and of the batch, in BF16. Each thread also has four quads on their
  /// way.
  static constexpr int first_input = op::read_streams::most_rank + 8, lines = first_input + rows;
  static constexpr int project_bytes = 2 * lines * 64 + 4 * threads * 16;
  static constexpr int line_units = op::read_streams::most_rank / 8 + 4;  ///< Of 16 bytes, in a row of `up`.

  static constexpr launches of(const op::read_streams& op, target gpu) {
    const int all = op.norm.rows, groups = op.norm.width / group_size;
    const int shares = std::clamp(2 * gpu.multiprocessors / groups, 1, ceil_div(all, threads / warp_size * 16));
    return {{read_streams_shape::slices, ceil_div(all, rows), threads, project_bytes},
            by_fours(all, op.down.rows + 4),
            {groups, shares, threads, read_streams_shape::mix_rows * line_units * 16}};
  }
};

constexpr launches launches_of(const op::read_streams& op, target gpu) {
  using shape = read_streams_shape;
  if (op.norm.rows > max_window) return streams_batch_shape::of(op, gpu);
  const int rank = op.down.rows, threads = op.norm.width / 8;
  return {
      {rank / 16 + 1, shape::slices, threads, threads / warp_size * op.norm.rows * shape::token_stride},
      {op.norm.width / group_size, 1, shape::mix_threads, (shape::mix_rows + max_window) * shape::line_bytes(rank)}};
}

constexpr std::size_t workspace_bytes(const op::read_streams& op, target /*gpu*/) {
  const int narrow_floats = op.norm.rows > max_window ? op::read_streams::streams + op.down.rows / 2 : 0;
  return (read_streams_shape::all_record_floats(op) + at(op.norm.rows, narrow_floats)) * sizeof(float);
}

/// Only rows that start a run do anything.
constexpr int possible_runs(const batch_view& batch) { return batch.one_run ? 1 : batch.rows; }

constexpr launches launches_of(const op::keep_history& op, target /*gpu*/) {
  return launch_shape{ceil_div(op.channels, 256), possible_runs(op.batch)};
}

// Gated DeltaNet

inline constexpr int delta_size = 128;

struct delta_chunk_shape {
  static constexpr int tokens = 32;
  /// What the first kernel leaves for a chunk of a head: two (tokens, tokens) matrices and two vectors.
  static constexpr int record_floats = 2 * tokens * tokens + 2 * tokens;
  static constexpr int head_floats = tokens * (delta_size + 10), matrix_stride = tokens + 8;
  static constexpr int stage_floats = 2 * (head_floats + tokens * (matrix_stride + 1));
  static constexpr int warps = 4, warp_columns = 16;
  static constexpr int shared_bytes = 2 * stage_floats * 4;

  /// It needs TF32 tensor cores.
  static constexpr bool suits(const op::delta_scan& op, target gpu) {
    return gpu.architecture >= 80 && op.batch.one_run && op.batch.rows > max_window;
  }
};
static_assert(delta_chunk_shape::shared_bytes <= shared_limit(86));

inline constexpr int delta_step_columns = 8;  ///< Of the state, for each warp of the recurrent kernel.

/// A warp takes one head of several rows, so that it reads each input once.
struct delta_run_shape {
  static constexpr int rows = 8, taps = 4;

  static constexpr bool suits(const op::delta_prepare& op) {
    return op.batch.one_run && op.batch.rows > max_window && op.taps == taps;
  }
};

constexpr launches launches_of(const op::delta_prepare& op, target /*gpu*/) {
  if (delta_run_shape::suits(op)) {
    auto shape = by_warps(op.shape.channels() / delta_size);
    shape.y = ceil_div(op.batch.rows, delta_run_shape::rows);
    return shape;
  }
  auto shape = by_warps(op.batch.rows, std::min(op.batch.rows, 8));
  shape.y = op.shape.channels() / delta_size;
  return shape;
}

constexpr launches launches_of(const op::delta_scan& op, target gpu) {
  using chunked = delta_chunk_shape;
  const int heads = op.shape.value_heads;
  if (!chunked::suits(op, gpu)) {
    auto shape = by_warps(at(heads, delta_size / delta_step_columns));
    shape.y = possible_runs(op.batch);
    return shape;
  }
  return {by_warps(at(ceil_div(op.batch.rows, chunked::tokens), heads), chunked::warps),
          {heads, delta_size / (chunked::warps * chunked::warp_columns), chunked::warps * warp_size,
           chunked::shared_bytes}};
}

constexpr std::size_t workspace_bytes(const op::delta_scan& op, target gpu) {
  using chunked = delta_chunk_shape;
  if (!chunked::suits(op, gpu)) return 0;
  return at(ceil_div(op.batch.rows, chunked::tokens), op.shape.value_heads) * chunked::record_floats * sizeof(float);
}

inline constexpr int delta_window_warps = 16;

constexpr launches launches_of(const op::delta_window& op, target /*gpu*/) {
  return launch_shape{op.prepare.shape.value_heads, possible_runs(op.prepare.batch), delta_window_warps * warp_size};
}

constexpr launches launches_of(const op::gated_norm& op, target /*gpu*/) {
  return by_warps(at(op.out.rows, op.out.columns / delta_size));
}

// Attention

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
/// GPU, `splits` of them share the keys.
struct attend_shape {
  static constexpr int warps = 4, queries = 16, keys_per_step = 16;
  int group, tile_rows, tiles, splits;
  std::int64_t partials;  ///< At least rows * heads * splits, and never less for more rows or keys.

  constexpr attend_shape(const op::attend& op, target gpu)
      : group(op.heads / op.keys.heads),
        tile_rows(op.batch.one_run && !op.blocks ? queries / group : 1),
        tiles(ceil_div(op.batch.rows, tile_rows)),
        splits(0),
        partials(0) {
    const int limit = op.batch.position_limit, rows = op.batch.rows;
    const int keys = op.blocks ? std::min(limit, (op.budget + 1) << op.block_shift) : limit;
    const int most = std::min(256, ceil_div(keys, 2 * keys_per_step));
    const int wanted = std::max(1, 8 * gpu.multiprocessors / op.keys.heads);
    splits = std::clamp(wanted / tiles, 1, most);
    partials = op.heads * std::min(at(rows, most), std::max<std::int64_t>(rows, at(wanted, queries / group)));
  }
};

constexpr launches launches_of(const op::attend& op, target gpu) {
  const attend_shape shape(op, gpu);
  auto first = by_warps(at(shape.tiles, op.keys.heads) * shape.splits, attend_shape::warps);
  first.shared_bytes = attend_shape::warps * attend_shape::queries * op.keys.size * 2;
  if (shape.splits == 1) return {first, by_fours(op.batch.rows, op.out.columns)};
  return {first, by_warps(at(op.batch.rows, op.out.columns / group_size), 8)};
}

/// Each partial result is a vector, its largest score and its sum of weights.
constexpr std::size_t workspace_bytes(const op::attend& op, target gpu) {
  return attend_shape(op, gpu).partials * (op.keys.size + 2) * sizeof(float);
}

// Mixture of experts

constexpr launches launches_of(const op::route& op, target /*gpu*/) { return by_warps(op.rows); }
constexpr launches launches_of(const op::sort_pairs& op, target /*gpu*/) {
  return launch_shape{ceil_div(op.pairs, 256)};
}

constexpr launches launches_of(const op::combine& op, target /*gpu*/) {
  return launch_shape{op.rows, op.rows <= max_window || !op.places ? ceil_div(op.width, 512) : 1, 128};
}

constexpr launches launches_of(const op::post_misses& /*op*/, target /*gpu*/) {
  return launch_shape{1, 1, max_window_pairs};
}

/// Enough loads in flight to fill the link, and few enough blocks to leave the GPU to the hits.
constexpr launches launches_of(const op::fetch_experts& /*op*/, target /*gpu*/) { return launch_shape{32}; }
constexpr launches launches_of(const op::collect_results& op, target /*gpu*/) { return launch_shape{op.pairs, 1, 640}; }

}  // namespace moraine::detail::cuda
