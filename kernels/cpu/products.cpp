// Dense and expert products: how their rows and tokens are shared among threads.
#include "moraine/cpu/pieces.hpp"

namespace moraine::detail::cpu {
namespace {

/// A piece has at most this many tokens, so that their activations stay in the core's cache.
constexpr int max_piece_tokens = 128;

/// The rows of a piece, a multiple of `step`. A thread gets several pieces, so that all finish together, but no piece
/// is so short that claiming it and waiting for its first bytes take much of its time.
int piece_rows(const worker_pool& pool, std::int64_t all_rows, std::int64_t row_bytes, int step) {
  constexpr std::int64_t least_bytes = 16 << 10, most_bytes = 256 << 10, pieces_per_thread = 4;
  const std::int64_t bytes = all_rows * row_bytes / (pieces_per_thread * pool.threads());
  const auto rows = static_cast<int>(std::clamp(bytes, least_bytes, most_bytes) / row_bytes);
  return std::max(rows / step * step, step);
}

/// One matrix, with the kernel for its format.
struct bound_matrix {
  product_kernel kernel;
  std::int64_t row_bytes, offset;

  bound_matrix(const kernel_table& kernels, const op::expert_matrix& matrix)
      : kernel(kernels.product_of(matrix.format)),
        row_bytes(info_of(matrix.format).row_bytes(matrix.columns)),
        offset(matrix.offset) {}

  const std::byte* row(const std::byte* base, int index) const { return base + offset + index * row_bytes; }
};

/// Calls `body(tile, first row, rows)` for the pieces of each tile that has an expert.
template <class Body>
void for_each_piece(worker_pool& pool, const op::tile_list& work, int rows, std::int64_t row_bytes, int step,
                    Body body) {
  const auto live = [](const op::expert_tile& tile) { return tile.expert && tile.count > 0; };
  const auto tiles = std::count_if(work.tiles, work.tiles + work.count, live);
  if (tiles == 0) return;
  const int height = piece_rows(pool, at(tiles, rows), row_bytes, step), pieces = ceil_div(rows, height);
  pool.for_each(work.count * pieces, [&](int index) {
    const op::expert_tile& tile = work.tiles[index / pieces];
    const int row = index % pieces * height;
    if (live(tile)) body(tile, row, std::min(height, rows - row));
  });
}

}  // namespace

void backend::run(const op::linear& op) {
  const matrix_view& matrix = op.weights;
  if (matrix.layout != layout_id::rows) throw unsupported("the CPU reads matrices only in the file's layout");
  const bound_matrix weights(kernels_, {matrix.format, matrix.rows, matrix.columns, 0});
  const int spans = ceil_div(op.in.rows, max_piece_tokens);
  const int height = piece_rows(pool_, at(spans, matrix.rows), weights.row_bytes, 16);
  const int pieces = ceil_div(matrix.rows, height);
  pool_.for_each(spans * pieces, [&](int index) {
    const int row = index % pieces * height, rows = std::min(height, matrix.rows - row);
    const int first = index / pieces * max_piece_tokens, tokens = std::min(max_piece_tokens, op.in.rows - first);
    float* out = op.out + at(first, matrix.rows) + row;
    weights.kernel({weights.row(matrix.data, row), rows, op.in, nullptr, first, tokens, out, matrix.rows});
    if (!op.bias && op.scale == 1) return;
    for (int t = 0; t < tokens; ++t, out += matrix.rows) {
      for (int r = 0; r < rows; ++r) out[r] = op.scale * (op.bias ? out[r] + op.bias[row + r] : out[r]);
    }
  });
}

void backend::run(const op::expert_linear& op) {
  const bound_matrix weights(kernels_, op.weights);
  const auto piece = [&](const op::expert_tile& tile, int row, int rows) {
    weights.kernel({weights.row(tile.expert, row), rows, op.in, op.work.row_of, tile.first, tile.count,
                    op.out + at(tile.first, op.out_stride) + row, op.out_stride});
  };
  for_each_piece(pool_, op.work, op.weights.rows, weights.row_bytes, 16, piece);
}

void backend::run(const op::expert_swiglu& op) {
  const bound_matrix gate(kernels_, op.gate), up(kernels_, op.up);
  const auto piece = [&](const op::expert_tile& tile, int first_row, int rows) {
    alignas(64) float gates[max_piece_tokens * group_size], ups[max_piece_tokens * group_size];
    for (int first = tile.first, end = first + tile.count; first < end; first += max_piece_tokens) {
      const int tokens = std::min(max_piece_tokens, end - first), count = tokens * group_size;
      for (int row = first_row; row < first_row + rows; row += group_size) {
        gate.kernel({gate.row(tile.expert, row), group_size, op.in, op.work.row_of, first, tokens, gates, group_size});
        up.kernel({up.row(tile.expert, row), group_size, op.in, op.work.row_of, first, tokens, ups, group_size});
        for (int i = 0; i < count; ++i) ups[i] *= gates[i];
        kernels_.sigmoid(gates, count, gates);
        for (int i = 0; i < count; ++i) ups[i] *= gates[i];
        for (int t = 0; t < tokens; ++t) {
          kernels_.store(ups + at(t, group_size), group_size, op.out, at(first + t, op.out.columns) + row);
        }
      }
    }
  };
  for_each_piece(pool_, op.work, op.gate.rows, gate.row_bytes + up.row_bytes, group_size, piece);
}

}  // namespace moraine::detail::cpu
