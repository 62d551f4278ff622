// How a product with the few tokens of a window is cut into blocks.
#pragma once

#include "moraine/cuda/product.hpp"
#include "moraine/format/layout.hpp"

namespace moraine::detail::cuda {

/// Float weights: `lanes` threads share a row and take its units of 16 bytes in turn.
struct matvec_floats_shape {
  static constexpr int threads = 256;
  static constexpr int depth = 5;  ///< Units that a thread has in flight. Flash-Next's widths are 5 times a power of 2.

  MORAINE_INLINE static constexpr int unit(format_id format) { return format == format_id::f32 ? 4 : 8; }

  static constexpr int lanes(const matrix_view& m) {
    int lanes = 1;
    while (lanes < threads && lanes * depth * unit(m.format) < m.columns) lanes *= 2;
    return lanes;
  }
};

/// 256 activations in shared memory: codes, scales, and padding that puts neighbours in different banks.
inline constexpr int shared_piece_bytes = 256 + 64 + 16;

/// In the tile layout a thread takes a whole piece. A block has `bands` bands of 8 rows, `slots` pieces of each at a
/// time, and up to `tokens` tokens.
struct matvec_tiles_shape {
  static constexpr int most_slots = 32, most_token_bytes = 34 << 10;
  int slots, bands, tokens, chunks;

  constexpr explicit matvec_tiles_shape(const product& p)
      : slots(ceil_div(p.in.columns / layout::tiles::width, ceil_div(p.in.columns / layout::tiles::width, most_slots))),
        bands(most_slots / slots),
        tokens(std::min(p.in.rows, most_token_bytes / token_bytes())),
        chunks(ceil_div(p.in.rows, tokens)) {}

  MORAINE_INLINE constexpr int token_bytes() const { return slots * shared_piece_bytes; }
  constexpr int threads() const { return round_up(bands * slots * layout::tiles::height, warp_size); }

  constexpr launch_shape launch(const product& p) const {
    return {at(ceil_div(p.weights.rows / layout::tiles::height, bands), chunks), 1, threads(),
            tokens * (token_bytes() + threads() * 4)};
  }
};

/// Quantized weights in the file's layout: a block copies `height` adjacent rows to shared memory, where a thread
/// takes one piece of one row. The pairs of a window that share an expert are done together, `tokens` at a time.
struct matvec_rows_shape {
  static constexpr int most_threads = 320, most_weight_bytes = 36 << 10, most_columns = 10240;
  int pieces, height = 128, tokens, token_bytes, weight_bytes = 0;
  int inverse_height = 0;  ///< Times 2^20, rounded up: it divides the numbers of pieces exactly.

  constexpr explicit matvec_rows_shape(const product& p)
      : pieces(ceil_div(p.in.columns, piece_width(p.block_weights))),
        tokens(std::clamp(most_columns / p.in.columns, 1, std::min(p.in.rows, product::matvec_chunk))),
        token_bytes(ceil_div(p.in.columns, 256) * shared_piece_bytes) {
    while (height > 1 && (height * p.in.columns > 256 * most_threads || height * p.row_bytes > most_weight_bytes ||
                          (p.work.count < 2 && height * pieces > most_threads)))
      height = height > warp_size ? height - warp_size : height / 2;
    inverse_height = ceil_div(1 << 20, height);
    // The copy starts at a multiple of 16 bytes, and a row's last piece is read whole even if it is short.
    weight_bytes = round_up(height * p.row_bytes, 16) + 160;
  }

  constexpr launch_shape launch(const product& p) const {
    return {ceil_div(p.weights.rows, height), p.work.count,
            round_up(ceil_div(height * pieces, ceil_div(height * pieces, most_threads)), warp_size),
            weight_bytes + tokens * (token_bytes + height * pieces * 4)};
  }
};

constexpr launch_shape matvec_launch(const product& p) {
  const auto& m = p.weights;
  if (is_float(m.format)) {
    using shape = matvec_floats_shape;
    return {ceil_div(m.rows, shape::threads / shape::lanes(m)), p.work.count, shape::threads};
  }
  return m.layout == layout_id::rows ? matvec_rows_shape(p).launch(p) : matvec_tiles_shape(p).launch(p);
}

}  // namespace moraine::detail::cuda
