// How a product with many tokens is cut into blocks.
#pragma once

#include "moraine/cuda/product.hpp"

namespace moraine::detail::cuda {

/// A block multiplies `rows` rows by a chunk of tokens, `step` columns at a time.
struct matmul_shape {
  static constexpr int rows = 128, threads = 256;
  static constexpr int code_step = 128, code_stride = code_step + 16;  ///< Padding keeps ldmatrix free of conflicts.
  static constexpr int scale_stride = rows + 8;
  static constexpr int float_step = 32, float_stride = float_step + 4;
  static constexpr int bf16_stages = 3;

  static constexpr int code_bytes(int chunk) { return (rows + chunk) * code_stride; }
  static constexpr int float_bytes(int chunk) { return (rows + chunk) * float_stride * 4; }
  static constexpr int bf16_bytes(int chunk) { return (rows + chunk) * 2 * float_step * bf16_stages; }
};

static_assert(matmul_shape::float_bytes(128) <= shared_limit(75) && matmul_shape::bf16_bytes(128) <= shared_limit(86));

/// A thread has a row, and the block holds one piece of each.
struct matmul_rows_shape {
  static constexpr int threads = 128, tokens = 32;

  static constexpr bool suits(const product& p) {
    return !is_float(p.weights.format) && p.weights.layout == layout_id::rows && p.work.chunk == tokens;
  }

  /// A copy starts at a multiple of 16 bytes. An odd number of those spreads the rows over the banks.
  MORAINE_INLINE static constexpr int row_stride(int piece_bytes) { return ((piece_bytes + 30) / 16 | 1) * 16; }

  static constexpr launch_shape launch(const product& p) {
    const auto piece_bytes = static_cast<int>(at(p.row_bytes, piece_width(p.format.block_weights)) / p.in.columns);
    return {ceil_div(p.weights.rows, threads), p.work.count, threads, threads * row_stride(piece_bytes)};
  }
};

inline constexpr int widen_threads = 128;

constexpr launches launches_of(const op::widen& op, target /*gpu*/) {
  const std::int64_t groups = at(op.weights.rows, op.weights.columns / group_size);
  return launch_shape{ceil_div<std::int64_t>(groups, widen_threads), 1, widen_threads};
}

constexpr launch_shape matmul_launch(const product& p) {
  if (matmul_rows_shape::suits(p)) return matmul_rows_shape::launch(p);
  const auto& m = p.weights;
  const int chunk = p.work.chunk;
  using shape = matmul_shape;
  const bool bf16 = m.format == format_id::bf16 && p.in.bf16;
  return {ceil_div(m.rows, shape::rows), p.work.count, shape::threads,
          bf16                 ? shape::bf16_bytes(chunk)
          : is_float(m.format) ? shape::float_bytes(chunk)
                               : shape::code_bytes(chunk)};
}

}  // namespace moraine::detail::cuda
