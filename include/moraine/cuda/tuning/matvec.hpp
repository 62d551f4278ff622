// How a product with the few tokens of a step is cut into blocks.
#pragma once

#include <bit>

#include "moraine/cuda/product.hpp"
#include "moraine/format/layout.hpp"

namespace moraine::detail::cuda {

/// Float weights: `lanes` threads share some rows and take their units of 16 bytes in turn.
struct matvec_floats_shape {
  static constexpr int threads = 256;
  static constexpr int depth = 5;  ///< Units of a row in flight. Flash-Next's widths are 5 times a power of 2.

  MORAINE_INLINE static constexpr int unit(format_id format) { return format == format_id::f32 ? 4 : 8; }
  /// Several tokens' inputs outweigh a row, so rows then share them.
  MORAINE_INLINE static constexpr int rows(int chunk) { return chunk == 1 ? 1 : 4; }

  static constexpr int lanes(const matrix_view& m) {
    int lanes = 1;
    while (lanes < threads && lanes * depth * unit(m.format) < m.columns) lanes *= 2;
    return lanes;
  }

  static constexpr launch_shape launch(const product& p) {
    return {ceil_div(p.weights.rows, threads / lanes(p.weights) * rows(p.work.chunk)), p.work.count, threads};
  }
};

/// 256 activations in shared memory: codes, scales, and padding that puts neighbours in different banks.
inline constexpr int shared_piece_bytes = 256 + 64 + 16;

/// In the tile layout a thread takes a whole piece. For one token, a block has `bands` bands of 8 rows, and `slots`
/// pieces of each at a time. Blocks that stay for several such rounds were no faster, on 48 or on 132 multiprocessors.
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

/// For more tokens a block has 32 rows, and each warp one piece of them at a time. With four, the shape above took 0.97
/// to 1.5 times as long on 48 multiprocessors of an H200, and 1.2 to 1.9 times on 132 (gpu/dense/.*/tiles).
struct matvec_step_shape {
  static constexpr int token_bytes = layout::tiles::width + 16;  ///< Padding keeps ldmatrix free of conflicts.

  /// Fewer leave each thread the registers for a long piece.
  MORAINE_INLINE static constexpr int most_warps(int piece_bytes) { return piece_bytes > 176 ? 20 : 24; }

  /// A group of each row, the scales of all tokens, and their codes.
  MORAINE_INLINE static constexpr int warp_bytes(int terms, int tokens) {
    return warp_size * (group_size + 4 * terms) + max_step_rows * 64 + tokens * token_bytes;
  }

  static constexpr launch_shape launch(const product& p) {
    const int bytes = warp_bytes(p.format.terms, p.in.rows);
    const int most = most_warps(p.row_bytes / (p.in.columns / layout::tiles::width));
    const int room = shared_limit(p.gpu.architecture) - p.format.book_bytes;
    // Where a multiprocessor gets several blocks, two at once hide each other's waits: 14.7 us against 17.2 for
    // 2,560 x 6,144 in Q6_K, on 48 multiprocessors of an H200.
    const int blocks = ceil_div(p.weights.rows, warp_size), sharing = blocks > p.gpu.multiprocessors ? 2 : 1;
    const int warps = matvec_tiles_shape::slots_for(p, std::min(most / sharing, room / bytes));
    return {blocks, 1, warps * warp_size, warps * bytes};
  }
};

/// Quantized weights in the file's layout: a round copies `height` adjacent rows to shared memory, where a thread takes
/// one piece of one row. A job is a matrix with up to `tokens` of the pairs that share it.
///
/// Starting a block costs a third of the instructions of a round. So from 4 rounds a multiprocessor on, there are only
/// as many blocks as the card holds, and the next round's rows arrive in a second buffer. Four rows' experts then take
/// 81 us against 98 on 48 multiprocessors of an H200, and 37 against 42 on 132 (gpu/window/IQ2_XS-IQ4_NL).
struct matvec_rows_shape {
  static constexpr int most_threads = 320, most_columns = 10240, job_bytes = 32;
  /// A multiprocessor has the registers for 4 blocks. Those that stay leave one's to the kernels that fetch experts.
  static constexpr int most_blocks = 4, staying_blocks = 3;
  int pieces, pairs, tokens, token_bytes, buffers, height = 128;
  int height_bits = 0;               ///< `height` is 2 to this power.
  int weight_bytes = 0, rounds = 0;  ///< Of a buffer, and of a job.

  constexpr explicit matvec_rows_shape(const product& p)
      : pieces(ceil_div(p.in.columns, piece_width(p.format.block_weights))),
        pairs(p.work.tiles ? p.work.count : p.in.rows),
        tokens(std::clamp(most_columns / p.in.columns, 1, std::min(p.in.rows, product::matvec_chunk))),
        token_bytes(ceil_div(p.in.columns, 256) * shared_piece_bytes),
        buffers(at(p.weights.rows, p.in.columns) * (p.work.tiles ? pairs : 1) >=
                        at(4 * 256 * most_threads, p.gpu.multiprocessors)
                    ? 2
                    : 1) {
    const int room = shared_limit(p.gpu.architecture) - p.format.book_bytes - 64;
    const int most = most_threads * (stays() ? 256 / piece_width(p.format.block_weights) : 1);
    for (;; height /= 2) {
      // The copy starts at a multiple of 16 bytes, and a row's last piece is read whole even if it is short.
      weight_bytes = round_up(height * p.row_bytes, 16) + 160;
      if (height == 1 || (height * pieces <= most && shared_bytes() <= room && weight_bytes <= 36 << 10)) break;
    }
    height_bits = std::countr_zero(static_cast<unsigned>(height));
    rounds = ceil_div(p.weights.rows, height);
  }

  MORAINE_INLINE constexpr bool stays() const { return buffers == 2; }

  constexpr int shared_bytes() const {
    return buffers * (weight_bytes + tokens * height * pieces * 4) + tokens * token_bytes + pairs * job_bytes + 8;
  }

  constexpr launch_shape launch(const product& p) const {
    const int all = (p.work.tiles ? pairs : ceil_div(pairs, tokens)) * rounds;
    const int threads = round_up(std::min(height * pieces, most_threads), warp_size);
    if (!stays()) return {all, 1, threads, shared_bytes()};
    // With room for a further block, some multiprocessors would get more than their share, and all others would wait.
    const int bytes = std::max(shared_bytes(), shared_room(p.gpu.architecture) / (staying_blocks + 1));
    return {std::min(all, resident_blocks(p.gpu, staying_blocks, bytes + p.format.book_bytes)), 1, threads, bytes};
  }
};

constexpr launch_shape matvec_launch(const product& p) {
  if (is_float(p.weights.format)) return matvec_floats_shape::launch(p);
  if (p.weights.layout == layout_id::rows) return matvec_rows_shape(p).launch(p);
  return p.in.rows == 1 ? matvec_tiles_shape(p).launch(p) : matvec_step_shape::launch(p);
}

}  // namespace moraine::detail::cuda
