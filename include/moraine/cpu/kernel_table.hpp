// The inner loops that are compiled once for each instruction set. Each runs on one thread.
#pragma once

#include "moraine/core/ops.hpp"
#include "moraine/format/list.hpp"

namespace moraine::detail::cpu {

/// out[t * out_stride + r] = row r of `weights` . row `input_row(t)` of `in`, for t below `tokens`.
/// A result does not depend on which other rows of weights are in the call.
struct product {
  const std::byte* weights;
  int rows;
  activations in;
  const std::int32_t* row_of;
  int first, tokens;
  float* out;
  int out_stride;

  MORAINE_INLINE int input_row(int token) const { return row_of ? row_of[first + token] : first + token; }
};

using product_kernel = void (*)(const product&);

/// Products with many tokens take this many rows at a time.
inline constexpr int panel_rows = 16;

/// Head sizes are multiples of this, the widest vector of floats.
inline constexpr int head_step = 8;

/// The most query heads that share one pass over their keys and values.
inline constexpr int max_shared_heads = 4;

/// The same for a run of rows, counting each row's heads.
inline constexpr int max_run_queries = 48;

struct kernel_table {
  product_kernel products[format_table.size()];  ///< In the order of `format_table`.

  /// Fills each form of `out` from flat index `start` on. With codes, `start` and `count` are whole groups.
  void (*store)(const float* values, int count, const activations& out, std::int64_t start);

  /// out[i] = s(in[i]).
  void (*sigmoid)(const float* in, int count, float* out);

  /// In place.
  void (*silu)(float* values, int count);

  /// out[i] = form(gate[i], up[i]). A null `up` counts as ones.
  void (*activate)(activation form, const float* gate, const float* up, int count, float* out);

  /// out[i] = to_f16(values[i]), for one head.
  void (*narrow)(const float* values, int size, std::uint16_t* out);

  /// Every row of the batch, for one value head.
  void (*delta_scan)(const op::delta_scan& op, int head);

  /// Writes one row's scores for blocks [first, first + count).
  void (*score_blocks)(const op::select_blocks& op, int row, int first, int count);

  /// out (heads, size) = the attention, before H and its gate, of heads that share a KV head.
  void (*attend)(const op::attend& op, int row, int first_head, int heads, float* out);

  /// The same, without blocks, for rows of one run and every head of a KV head: out (rows, those heads, size).
  void (*attend_run)(const op::attend& op, int first_row, int rows, int kv_head, float* out);

  /// `format` must be in the list.
  product_kernel product_of(format_id format) const;
};

extern const kernel_table portable_kernels, avx2_kernels, avx_vnni_kernels, avx512_vnni_kernels;

}  // namespace moraine::detail::cpu
