// What each kernel needs, as plain C++ functions of the operation and the GPU. Launchers and the sizing backend both
// use them, so the planner knows every grid and workspace without CUDA.
#pragma once

#include <algorithm>
#include <array>

#include "moraine/core/backend.hpp"

namespace moraine::detail::cuda {

inline constexpr int warp_size = 32;

constexpr int shared_limit(int architecture) { return (architecture < 80 ? 64 : 99) << 10; }

struct launch_shape {
  std::int64_t x = 1, y = 1;
  int threads = 256;
  int shared_bytes = 0;  ///< Dynamic shared memory.

  constexpr bool fits(target gpu) const {
    return x <= 0x7fffffff && y <= 0xffff && threads <= 1024 && shared_bytes <= shared_limit(gpu.architecture);
  }
};

/// The launches of one operation, in order.
struct launches {
  std::array<launch_shape, 2> shapes;
  int count;

  constexpr launches(launch_shape only) : shapes{only, {}}, count(1) {}
  constexpr launches(launch_shape first, launch_shape second) : shapes{first, second}, count(2) {}

  constexpr const launch_shape* begin() const { return shapes.data(); }
  constexpr const launch_shape* end() const { return shapes.data() + count; }
  constexpr const launch_shape& operator[](int index) const { return shapes[index]; }
};

/// One thread for each four values of (rows, columns).
constexpr launch_shape by_fours(std::int64_t rows, int columns) {
  return {ceil_div<std::int64_t>(rows * columns / 4, 256)};
}

/// One warp for each item.
constexpr launch_shape by_warps(std::int64_t items, int warps = 4) {
  return {ceil_div<std::int64_t>(items, warps), 1, warps * warp_size};
}

/// One block for each vector, with a thread for each four values while they last.
constexpr launch_shape by_vectors(std::int64_t vectors, int width) {
  return {vectors, 1, std::min(1024, round_up(width / 4, warp_size))};
}

// Products

/// A matrix times some tokens. Without `work.tiles`, tile y is tokens [y * chunk, (y + 1) * chunk) of `in`.
struct product {
  matrix_view weights;  ///< With tiles, `data` is unused.
  std::int64_t offset;  ///< Into each tile's expert.
  op::tile_list work;
  activations in;

  /// Up to here a chunk is bound by memory, and beyond it runs on tensor cores.
  static constexpr int matvec_chunk = 4;

  static constexpr product of(const op::linear& op) {
    const int rows = op.in.rows;
    const bool window = rows <= max_window && !(op.weights.format == format_id::bf16 && op.in.bf16);
    const int chunk = window ? (rows == 1 ? 1 : matvec_chunk) : rows <= 64 ? 32 : 128;
    return {op.weights, 0, {nullptr, ceil_div(rows, chunk), chunk, nullptr}, op.in};
  }

  static constexpr product of(const op::tile_list& work, const op::expert_matrix& m, const activations& in) {
    return {{nullptr, m.format, layout_id::rows, m.rows, m.columns}, m.offset, work, in};
  }
};

/// In the file's layout, `lanes` threads share a row and take its units in turn: a group, or 16 bytes of floats.
struct matvec_rows_shape {
  static constexpr int threads = 256;
  static constexpr int depth = 5;  ///< Units that a thread has in flight. Flash-Next's widths are 5 times a power of 2.
  static constexpr int swiglu_lanes = 8, swiglu_threads = 2 * group_size * swiglu_lanes;

  MORAINE_INLINE static constexpr int unit(format_id format) {
    return format == format_id::f32 ? 4 : is_float(format) ? 8 : group_size;
  }

  static constexpr int lanes(const matrix_view& m) {
    int lanes = 1;
    while (lanes < threads && lanes * depth * unit(m.format) < m.columns) lanes *= 2;
    return lanes;
  }
};

/// In the tile layout a thread takes a whole piece. A block has `bands` bands of 8 rows, and `slots` pieces of each.
struct matvec_tiles_shape {
  static constexpr int most_slots = 32;
  int slots, bands;

  MORAINE_INLINE constexpr explicit matvec_tiles_shape(int columns)
      : slots(ceil_div(columns / layout::tiles::width, ceil_div(columns / layout::tiles::width, most_slots))),
        bands(most_slots / slots) {}

  /// The 8-bit activations of one token, for one round of pieces.
  MORAINE_INLINE constexpr int token_bytes() const { return slots * layout::tiles::width / group_size * 40; }
};

/// A block multiplies `rows` rows by a chunk of tokens, `step` columns at a time.
struct matmul_shape {
  static constexpr int rows = 128, threads = 256;
  static constexpr int code_step = 128, code_stride = code_step + 16;  ///< Padding keeps ldmatrix free of conflicts.
  static constexpr int scale_stride = rows + 8;
  static constexpr int float_step = 32, float_stride = float_step + 4;
  static constexpr int bf16_stride = 2 * float_step + 16, bf16_stages = 3;

  static constexpr int code_bytes(int chunk) { return (rows + chunk) * code_stride; }
  static constexpr int float_bytes(int chunk) { return (rows + chunk) * float_stride * 4; }
  static constexpr int bf16_bytes(int chunk) { return (rows + chunk) * bf16_stride * bf16_stages; }
};

static_assert(matmul_shape::float_bytes(128) <= shared_limit(75) && matmul_shape::bf16_bytes(128) <= shared_limit(86));

constexpr launch_shape shape_of(const product& p) {
  const auto& m = p.weights;
  const int chunk = p.work.chunk;
  if (chunk > product::matvec_chunk) {
    using shape = matmul_shape;
    const bool bf16 = m.format == format_id::bf16 && p.in.bf16;
    return {ceil_div(m.rows, shape::rows), p.work.count, shape::threads,
            bf16                 ? shape::bf16_bytes(chunk)
            : is_float(m.format) ? shape::float_bytes(chunk)
                                 : shape::code_bytes(chunk)};
  }
  if (m.layout == layout_id::rows) {
    using shape = matvec_rows_shape;
    return {ceil_div(m.rows, shape::threads / shape::lanes(m)), p.work.count, shape::threads};
  }
  const matvec_tiles_shape shape(m.columns);
  return {ceil_div(m.rows / layout::tiles::height, shape.bands), p.work.count,
          round_up(shape.bands * shape.slots * layout::tiles::height, warp_size), chunk * shape.token_bytes()};
}

constexpr launches launches_of(const op::linear& op, target /*gpu*/) { return shape_of(product::of(op)); }

constexpr launches launches_of(const op::expert_linear& op, target /*gpu*/) {
  return shape_of(product::of(op.work, op.weights, op.in));
}

constexpr launches launches_of(const op::expert_swiglu& op, target /*gpu*/) {
  return launch_shape{op.gate.rows / group_size, op.work.count, matvec_rows_shape::swiglu_threads};
}

// Row by row

constexpr launches launches_of(const op::swiglu& op, target /*gpu*/) { return by_fours(op.out.rows, op.out.columns); }
constexpr launches launches_of(const op::convert& op, target /*gpu*/) { return by_fours(op.out.rows, op.out.columns); }
constexpr launches launches_of(const op::mix_streams& op, target /*gpu*/) {
  return by_fours(op.out.rows, op.out.columns);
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
  static constexpr int head_stride = delta_size + 8, matrix_stride = tokens + 8;
  static constexpr int stage_floats = 2 * tokens * (head_stride + matrix_stride + 1);
  static constexpr int warps = 4, warp_columns = 16;
  static constexpr int shared_bytes = 2 * stage_floats * 4;

  /// It needs TF32 tensor cores.
  static constexpr bool suits(const op::delta_scan& op, target gpu) {
    return gpu.architecture >= 80 && op.batch.one_run && op.batch.rows > max_window;
  }
};
static_assert(delta_chunk_shape::shared_bytes <= shared_limit(86));

inline constexpr int delta_step_columns = 8;  ///< Of the state, for each warp of the recurrent kernel.

constexpr launches launches_of(const op::delta_prepare& op, target /*gpu*/) {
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
  return launch_shape{op.rows, op.rows <= max_window ? ceil_div(op.width, 512) : 1, 128};
}

constexpr launches launches_of(const op::post_misses& /*op*/, target /*gpu*/) {
  return launch_shape{1, 1, max_window_pairs};
}

/// Enough loads in flight to fill the link, and few enough blocks to leave the GPU to the hits.
constexpr launches launches_of(const op::fetch_experts& /*op*/, target /*gpu*/) { return launch_shape{32}; }
constexpr launches launches_of(const op::collect_results& op, target /*gpu*/) { return launch_shape{op.pairs, 1, 640}; }

}  // namespace moraine::detail::cuda
