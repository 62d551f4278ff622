// The operations of a picture's encoder, whose rows are patches. They follow the rules of core/ops.hpp.
#pragma once

#include "moraine/core/backend.hpp"

namespace moraine::detail::op {

/// The input of the encoder's products: F32 on the CPU, and F16 in units of `gpu_unit` on a GPU.
struct features {
  /// Trained towers have outliers beyond F16's 65,504. This moves the limit to 16 million, and still leaves every
  /// value from 1/500 up as many digits as BF16 would, or more.
  static constexpr float gpu_unit = 256;
  static constexpr int step = 16;  ///< Every width is a multiple of this.

  static constexpr int bytes_each(target processor) { return processor.gpu() ? 2 : 4; }

  std::byte* data = nullptr;  // (rows, columns)
  int rows = 0, columns = 0;
};

/// Patches are numbered window by window, so those that will become one token are neighbours. Windows go row by row,
/// and so do the patches of one.
struct patch_grid {
  struct cell {
    int row, column;
  };

  int rows, columns, window;

  MORAINE_INLINE constexpr int count() const { return rows * columns; }

  MORAINE_INLINE constexpr cell cell_of(int patch) const {
    const int outer = patch / (window * window), inner = patch % (window * window), across = columns / window;
    return {outer / across * window + inner / window, outer % across * window + inner % window};
  }
};

/// Row r of `out` is patch first + r, as (colour, y, x): scale[colour] * byte + offset[colour].
struct cut_patches {
  const std::uint8_t* pixels;  // (grid.rows * side, grid.columns * side, 3)
  patch_grid grid;
  int side;
  float scale[3], offset[3];
  int first;
  features out;

  MORAINE_INLINE float value(patch_grid::cell place, int column) const {
    const int colour = column / (side * side), y = place.row * side + column / side % side;
    const float byte = pixels[3 * (at(y, grid.columns * side) + place.column * side + column % side) + colour];
    // Without an index, so that a GPU keeps the arrays in registers.
    return colour == 0   ? scale[0] * byte + offset[0]
           : colour == 1 ? scale[1] * byte + offset[1]
                         : scale[2] * byte + offset[2];
  }
};

/// Each patch gets the bilinear sample of `table` at its cell, where the corners of the grid meet the table's.
struct sample_positions {
  /// Along one axis: `share` of entry `high`, and the rest of entry `low`.
  struct blend {
    int low, high;
    float share;
  };

  const float* table;  // (side, side, width)
  int side, width;
  patch_grid grid;
  float* out;  // (grid.count(), width)

  MORAINE_INLINE constexpr blend along(int index, int length) const {
    const int steps = length > 1 ? length - 1 : 1, low = index * (side - 1) / steps;
    return {low, low + 1 < side ? low + 1 : low, static_cast<float>(index * (side - 1) % steps) / steps};
  }

  MORAINE_INLINE const float* entry(int row, int column) const { return table + at(row * side + column, width); }
};

/// out = N(in - its mean) * gain + bias
struct layer_norm {
  const float* in;           // (out.rows, out.columns)
  const float *gain, *bias;  // (out.columns)
  float epsilon;
  features out;
};

/// What becomes of a product y.
enum class patch_result {
  added,      // sums += y
  plain,      // out = y
  tanh_gelu,  // out = activation::curve::gelu of y
  exact_gelu  // out = y (1 + erf(y / sqrt(2))) / 2
};

/// y = weights . in + bias. The weights are F32, F16, BF16 or Q8_0, in the file's layout. A GPU rounds them to F16.
struct patch_linear {
  static constexpr int widest_panel = 48;  ///< The CPU's workspace has the weights as floats, in panels of rows.

  matrix_view weights;
  const float* bias;  // (weights.rows), or null
  features in;
  patch_result result;
  float* sums = nullptr;  // (in.rows, weights.rows), as is `out`
  features out{};
  std::byte* workspace = nullptr;

  constexpr std::int64_t workspace_bytes(target processor) const {
    if (!processor.gpu()) return 4 * at(round_up(weights.rows, widest_panel), weights.columns);
    return weights.format == format_id::f16 ? 0 : 2 * at(weights.rows, weights.columns);
  }
};

/// The queries, keys and values of all patches, stored as `features` are.
struct patch_heads {
  static constexpr int sizes[] = {64, 72};  ///< Those that have kernels.
  static constexpr int largest = 72;

  std::byte* data;  // (3, heads, patches, size)
  int patches, heads, size;

  /// In values. `kind` is 0 for a query, 1 for a key and 2 for a value.
  MORAINE_INLINE constexpr std::int64_t start(int kind, int head, int patch) const {
    return (at(kind * heads + head, patches) + patch) * size;
  }
};

/// Stores row r of `in` as patch first + r. Unless `rope_base` is 0, dimension i of each query and key turns with
/// i + size / 2: for i below size / 4 by row * rope_base^(-4i / size), and for the others likewise by the column.
struct split_heads {
  features in;  // (rows, 3, heads, size)
  patch_grid grid;
  int first;
  float rope_base;
  patch_heads out;
};

/// Row r of `out` is, for each head of patch first + r, the sum over all patches of
/// softmax(query . key / sqrt(size)) * value. The scores are never stored.
struct attend_patches {
  patch_heads in;
  int first;
  features out;  // (rows, heads, size)
};

}  // namespace moraine::detail::op
