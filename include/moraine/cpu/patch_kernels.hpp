// The inner loops of a picture's encoder, which are compiled once for each width of vector. Each runs on one thread.
#pragma once

#include "moraine/core/patch_ops.hpp"

namespace moraine::detail::cpu {

/// Some rows of `op::patch_linear::in`, and some of its panels of weights.
struct patch_piece {
  int first_row, rows, first_panel, panels;
};

struct patch_kernels {
  /// The most panels of queries that share one pass over the keys.
  static constexpr int query_panels = 2;

  int panel;  ///< A panel is (columns, panel): so many rows side by side.

  /// `count` is a multiple of `op::features::step`, and whole blocks.
  void (*widen)(format_id format, const std::byte* from, int count, float* to);

  /// Without the activation. The workspace has the panels.
  void (*multiply)(const op::patch_linear& op, patch_piece piece);

  /// Rows [first_row, first_row + rows) of one head of the output.
  void (*attend)(const op::attend_patches& op, int head, int first_row, int rows);
};

extern const patch_kernels portable_patch_kernels, avx2_patch_kernels, avx512_patch_kernels;

}  // namespace moraine::detail::cpu
