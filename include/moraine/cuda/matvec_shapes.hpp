// How a product with the few tokens of a window is cut into blocks.
#pragma once

#include <bit>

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

/// In the tile layout a thread takes a whole piece. For one token, a block has `bands` bands of 8 rows, and `slots`
/// pieces of each at a time.
struct matvec_tiles_shape {
  static constexpr int most_slots = 32;
  int slots, bands;

  /// As few as take no more rounds than `most` would.
  static constexpr int slots_for(const product& p, int most) {
    const int pieces = p.in.columns / layout::tiles::width;
    return ceil_div(pieces, ceil_div(pieces, most));
  }

  constexpr explicit matvec_tiles_shape(const product& p)
      : slots(slots_for(p, most_slots)), bands(most_slots / slots) {}

  MORAINE_INLINE constexpr int token_bytes() const { return slots * shared_piece_bytes; }

  constexpr launch_shape launch(const product& p) const {
    const int threads = round_up(bands * slots * layout::tiles::height, warp_size);
    return {ceil_div(p.weights.rows / layout::tiles::height, bands), 1, threads, token_bytes() + threads * 4};
  }
};

/// For several tokens a block has 32 rows, and each warp one piece of them at a time.
struct matvec_window_shape {
  static constexpr int token_bytes = layout::tiles::width + 16;  ///< Padding keeps ldmatrix free of conflicts.

  /// Fewer leave each thread the registers for a long piece.
  MORAINE_INLINE static constexpr int most_warps(int piece_bytes) { return piece_bytes > 176 ? 20 : 24; }

  /// A group of each row, the scales of all tokens, and their codes.
  MORAINE_INLINE static constexpr int warp_bytes(int terms, int tokens) {
    return warp_size * (group_size + 4 * terms) + max_window * 64 + tokens * token_bytes;
  }

  static constexpr launch_shape launch(const product& p) {
    const int bytes = warp_bytes(p.terms, p.in.rows);
    const int most = most_warps(p.row_bytes / (p.in.columns / layout::tiles::width));
    const int warps = matvec_tiles_shape::slots_for(p, std::min(most, p.shared_room / bytes));
    return {ceil_div(p.weights.rows, warp_size), 1, warps * warp_size, warps * bytes};
  }
};

/// Quantized weights in the file's layout: a block copies `height` adjacent rows to shared memory, where a thread
/// takes one piece of one row. The pairs of a window that share an expert are done together, `tokens` at a time.
/// With several `rounds`, the next rows arrive in a second buffer meanwhile.
struct matvec_rows_shape {
  static constexpr int most_threads = 320, most_weight_bytes = 36 << 10, most_columns = 10240;
  int pieces, height = 128, rounds = 1, tokens, token_bytes, weight_bytes = 0;
  int height_bits = 0;  ///< `height` is 2 to this power.

  constexpr explicit matvec_rows_shape(const product& p)
      : pieces(ceil_div(p.in.columns, piece_width(p.block_weights))),
        tokens(std::clamp(most_columns / p.in.columns, 1, std::min(p.in.rows, product::matvec_chunk))),
        token_bytes(ceil_div(p.in.columns, 256) * shared_piece_bytes) {
    const bool experts = p.work.chunk == 1 && p.work.count > 1 && 2 * p.in.columns <= most_columns;
    // Rounds share a block's preparation, but leave fewer blocks to fill the GPU. Tuned on an H100, with gpu/window.
    if (experts) rounds = p.work.count >= 60 ? 4 : p.gate_up && p.work.count >= 30 ? 2 : 1;
    // The limit on weights leaves room for the largest codebook on Turing.
    while (height > 1 && (height * pieces > most_threads || buffers() * height * p.in.columns > 256 * most_threads ||
                          buffers() * height * p.row_bytes > most_weight_bytes))
      height /= 2;
    height_bits = std::countr_zero(static_cast<unsigned>(height));
    // The copy starts at a multiple of 16 bytes, and a row's last piece is read whole even if it is short.
    weight_bytes = round_up(height * p.row_bytes, 16) + 160;
  }

  MORAINE_INLINE constexpr int buffers() const { return rounds > 1 ? 2 : 1; }

  constexpr launch_shape launch(const product& p) const {
    return {ceil_div(p.weights.rows, height * rounds), p.work.count,
            round_up(std::min(height * pieces, most_threads), warp_size),
            buffers() * (weight_bytes + tokens * height * pieces * 4) + tokens * token_bytes};
  }
};

constexpr launch_shape matvec_launch(const product& p) {
  const auto& m = p.weights;
  if (is_float(m.format)) {
    using shape = matvec_floats_shape;
    return {ceil_div(m.rows, shape::threads / shape::lanes(m)), p.work.count, shape::threads};
  }
  if (m.layout == layout_id::rows) return matvec_rows_shape(p).launch(p);
  return p.in.rows > 1 ? matvec_window_shape::launch(p) : matvec_tiles_shape(p).launch(p);
}

}  // namespace moraine::detail::cuda
