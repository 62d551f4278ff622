// Dense and expert products: how their rows and tokens are shared among threads.
#include <span>
#include <utility>

#include "moraine/cpu/pieces.hpp"

namespace moraine::detail::cpu {
namespace {

/// A piece has at most this many tokens, so that their activations stay in the core's cache.
constexpr int max_piece_tokens = 128;

/// A thread gets about this many pieces of a job, so that all finish together.
constexpr int pieces_per_thread = 4;

/// The rows of a piece, a multiple of `step`. None is so short that claiming it and waiting for its first bytes take
/// much of its time.
int piece_rows(const worker_pool& pool, std::int64_t all_rows, std::int64_t row_bytes, int step) {
  constexpr std::int64_t least_bytes = 16 << 10, most_bytes = 256 << 10;
  const std::int64_t bytes = all_rows * row_bytes / (pieces_per_thread * pool.threads());
  const auto rows = static_cast<int>(std::clamp(bytes, least_bytes, most_bytes) / row_bytes);
  return std::max(rows / step * step, step);
}

/// One matrix, with the kernel for its format.
struct bound_matrix {
  product_kernel kernel;
  std::int64_t row_bytes, offset;
  expert_terms terms;

  bound_matrix(const kernel_table& kernels, const op::expert_matrix& matrix)
      : kernel(kernels.product_of(matrix.format)),
        row_bytes(info_of(matrix.format).row_bytes(matrix.columns)),
        offset(matrix.offset),
        terms(matrix.terms) {}

  const std::byte* row(const std::byte* base, int index) const { return base + offset + index * row_bytes; }

  /// out (tile.count, stride) = some rows of the tile's expert times its pairs, with the expert's own terms.
  void multiply(const op::expert_tile& tile, int first_row, int rows, const activations& in, const std::int32_t* row_of,
                float* out, int stride) const {
    kernel({row(tile.expert, first_row), rows, in, row_of, tile.first, tile.count, out, stride});
    for (int r = 0; terms && r < rows; ++r) {
      const float scale = terms.scale_of(tile.expert, first_row + r), bias = terms.bias_of(tile.expert, first_row + r);
      for (int t = 0; t < tile.count; ++t) out[at(t, stride) + r] = scale * out[at(t, stride) + r] + bias;
    }
  }
};

using tile_span = std::span<const op::expert_tile>;

/// Calls `body(tiles)` for batches of the tiles that have work, so that no thread claims a piece of a skipped one.
template <class Body>
void for_live_tiles(const op::tile_list& work, Body body) {
  op::expert_tile live[256];
  std::size_t count = 0;
  for (const op::expert_tile& tile : tile_span(work.tiles, work.count)) {
    if (tile.expert && tile.count > 0) live[count++] = tile;
    if (count == std::size(live)) body(tile_span(live, std::exchange(count, 0)));
  }
  if (count > 0) body(tile_span(live, count));
}

/// Calls `body(index of a tile, first row, rows)` for pieces of `height` rows.
template <class Body>
void for_each_piece(worker_pool& pool, tile_span tiles, int rows, int height, Body body) {
  const int pieces = ceil_div(rows, height);
  pool.for_each(static_cast<int>(tiles.size()) * pieces, [=](int index) {
    const int row = index % pieces * height;
    body(index / pieces, row, std::min(height, rows - row));
  });
}

class swiglu_job {
 public:
  swiglu_job(const kernel_table& kernels, const op::expert_swiglu& op)
      : kernels_(kernels), op_(op), gate_(kernels, op.gate), up_(kernels, op.up) {}

  void run(worker_pool& pool, tile_span tiles) const {
    const int rows = op_.gate.rows;
    const std::int64_t all_rows = at(std::ssize(tiles), rows);
    const int longest = std::ranges::max(tiles, {}, &op::expert_tile::count).count;
    if (pool.threads() > 1 && all_rows < at(pool.threads(), pieces_per_thread * group_size) &&
        all_rows * longest <= max_held && longest <= max_piece_tokens) {
      return run_in_slivers(pool, tiles, longest);
    }
    const int height = piece_rows(pool, all_rows, gate_.row_bytes + up_.row_bytes, group_size);
    for_each_piece(pool, tiles, rows, height, [this, tiles](int index, int first_row, int count) {
      for (int row = first_row; row < first_row + count; row += group_size) run_group(tiles[index], row);
    });
  }

 private:
  static constexpr int max_held = 8192;  // Floats on the caller's stack.

  /// out (tile.count, stride) = the results of up to a group of rows, for up to `max_piece_tokens` pairs.
  void compute(const op::expert_tile& tile, int row, int rows, float* out, int stride) const {
    alignas(64) float gates[max_piece_tokens * group_size], ups[max_piece_tokens * group_size];
    gate_.multiply(tile, row, rows, op_.in, op_.work.row_of, gates, rows);
    up_.multiply(tile, row, rows, op_.in, op_.work.row_of, ups, rows);
    for (int t = 0; t < tile.count; ++t)
      kernels_.activate(op_.form, gates + at(t, rows), ups + at(t, rows), rows, out + at(t, stride));
  }

  void store(const op::expert_tile& tile, int row, int rows, const float* values) const {
    for (int t = 0; t < tile.count; ++t) {
      kernels_.store(values + at(t, rows), rows, op_.out, at(tile.first + t, op_.out.columns) + row);
    }
  }

  void run_group(const op::expert_tile& tile, int row) const {
    for (int done = 0; done < tile.count; done += max_piece_tokens) {
      const op::expert_tile part{tile.expert, tile.first + done, std::min(max_piece_tokens, tile.count - done)};
      alignas(64) float values[max_piece_tokens * group_size];
      compute(part, row, group_size, values, group_size);
      store(part, row, group_size, values);
    }
  }

  /// A few experts have too few groups of outputs to keep every thread busy to the end. Threads then take parts of
  /// groups, and the caller quantizes them.
  void run_in_slivers(worker_pool& pool, tile_span tiles, int longest) const {
    const int rows = op_.gate.rows, held = longest * rows;
    const int height = at(std::ssize(tiles), rows) < at(pool.threads(), pieces_per_thread * 16) ? 8 : 16;
    alignas(64) float values[max_held];
    for_each_piece(pool, tiles, rows, height, [this, tiles, rows, held, &values](int index, int row, int count) {
      compute(tiles[index], row, count, values + at(index, held) + row, rows);
    });
    for (int index = 0; index < std::ssize(tiles); ++index) store(tiles[index], 0, rows, values + at(index, held));
  }

  const kernel_table& kernels_;
  op::expert_swiglu op_;
  bound_matrix gate_, up_;
};

}  // namespace

void backend::run(const op::linear& op) {
  const matrix_view& matrix = op.weights;
  if (matrix.layout != layout_id::rows) throw unsupported("the CPU reads matrices only in the file's layout");
  const bound_matrix weights(kernels_, {matrix.format, matrix.rows, matrix.columns, 0});
  const int spans = ceil_div(op.in.rows, max_piece_tokens);
  const int height = piece_rows(pool_, at(spans, matrix.rows), weights.row_bytes, panel_rows);
  const int pieces = ceil_div(matrix.rows, height);
  pool_.for_each(spans * pieces, [&](int index) {
    const int row = index % pieces * height, rows = std::min(height, matrix.rows - row);
    const int first = index / pieces * max_piece_tokens, tokens = std::min(max_piece_tokens, op.in.rows - first);
    float* out = op.out + at(first, matrix.rows) + row;
    weights.kernel({weights.row(matrix.data, row), rows, op.in, nullptr, first, tokens, out, matrix.rows});
    if (!op.bias && op.scale == 1 && !matrix.scale) return;
    const float own = matrix.scale ? *matrix.scale : 1;
    for (int t = 0; t < tokens; ++t, out += matrix.rows) {
      for (int r = 0; r < rows; ++r) out[r] = op.scale * (op.bias ? own * out[r] + op.bias[row + r] : own * out[r]);
    }
  });
}

void backend::run(const op::expert_linear& op) {
  const bound_matrix weights(kernels_, op.weights);
  for_live_tiles(op.work, [&](tile_span tiles) {
    const int height = piece_rows(pool_, at(std::ssize(tiles), op.weights.rows), weights.row_bytes, panel_rows);
    for_each_piece(pool_, tiles, op.weights.rows, height, [=](int index, int row, int rows) {
      const op::expert_tile& tile = tiles[index];
      weights.multiply(tile, row, rows, op.in, op.work.row_of, op.out + at(tile.first, op.out_stride) + row,
                       op.out_stride);
    });
  });
}

void backend::run(const op::expert_swiglu& op) {
  const swiglu_job job(kernels_, op);
  for_live_tiles(op.work, [&](tile_span tiles) { job.run(pool_, tiles); });
}

}  // namespace moraine::detail::cpu
