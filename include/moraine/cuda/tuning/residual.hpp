// How the kernels that work row by row, and the hyper-connections, are cut into blocks.
#pragma once

#include "moraine/core/fused_ops.hpp"
#include "moraine/core/twelve_bits.hpp"
#include "moraine/cuda/launch_shape.hpp"

namespace moraine::detail::cuda {

constexpr launches launches_of(const op::swiglu& op, target /*gpu*/) { return by_fours(op.out.rows, op.out.columns); }
constexpr launches launches_of(const op::convert& op, target /*gpu*/) { return by_fours(op.out.rows, op.out.columns); }
constexpr launches launches_of(const op::mix_streams& op, target /*gpu*/) {
  return by_fours(op.out.rows, op.out.columns);
}
constexpr launches launches_of(const op::find_peaks& op, target /*gpu*/) {
  return by_warps(at(op.rows, logit_view::runs(op.columns)));
}
constexpr launches launches_of(const op::ngram_conv& op, target /*gpu*/) {
  return by_fours(op.batch.rows, op.channels);
}
constexpr launches launches_of(const op::add_norm& op, target /*gpu*/) {
  return by_vectors(at(op.rows, op.streams), op.width);
}
constexpr launches launches_of(const op::add_normed& op, target /*gpu*/) { return by_vectors(op.rows, op.width); }
constexpr launches launches_of(const op::soft_cap& op, target /*gpu*/) { return launch_shape{ceil_div(op.count, 256)}; }
constexpr launches launches_of(const op::ngram_gate& op, target /*gpu*/) {
  return by_vectors(at(op.rows, op.streams), op.width);
}

/// A step's first kernel has a block for each 32 rows of `down`, and one for `inject`, in each half of each stream.
/// The second has one for each 32 columns of the result. A multiprocessor holds two of either, so from 44 on they take
/// one round.
struct read_streams_shape {
  static constexpr int slices = 2 * op::read_streams::streams, mix_threads = 512;
  static constexpr int mix_rows = op::read_streams::streams * group_size;
  static constexpr int token_stride = 2 * 4 * 128 + 64;  ///< Bytes of two times 128 floats, and padding.

  /// What a slice leaves of a row: its sums for `down` and for `inject`, of its squares, and the gate of its delta.
  MORAINE_INLINE static constexpr int record_floats(int rank) { return rank + 16; }
  static constexpr int squares_place = 8, gate_place = 9;
  MORAINE_INLINE static constexpr std::int64_t all_record_floats(const op::read_streams& op) {
    return at(op.norm.rows, slices) * record_floats(op.down.rows);
  }

  MORAINE_INLINE static constexpr int line_bytes(int rank) { return 2 * rank + 64; }

  /// A warp of the second kernel takes two tiles in each step, and has those of the first steps in registers.
  static constexpr int mix_steps = op::read_streams::most_rank / 64;
  MORAINE_INLINE static constexpr int held_steps(layout_id layout) { return layout == layout_id::rows ? 3 : 2; }
  MORAINE_INLINE static constexpr int warp_bytes(layout_id layout) {
    return 2 * (mix_steps - held_steps(layout)) * (layout == layout_id::rows ? 512 : twelve_bits::tile_bytes);
  }
};

/// A block has four threads for each of its rows.
struct streams_batch_shape {
  /// A stage has 32 columns of `down`, of `inject` and of the batch, in BF16. Each thread has two quads of the residual
  /// and of the block's output on their way.
  static constexpr int first_input = op::read_streams::most_rank + 8;
  static constexpr int line_units = op::read_streams::most_rank / 8 + 4;  ///< Of 16 bytes, in a row of `up`.
  static constexpr int gate_bytes = read_streams_shape::mix_rows * line_units * 16;

  static constexpr int project_bytes(int rows) { return 2 * (first_input + rows) * 64 + 4 * rows * 2 * (16 + 8); }

  /// Registers allow a multiprocessor 128 rows. As two blocks, 4,096 took 930 us on 48 multiprocessors of an H200, and
  /// as one 991. A GeForce card has the shared memory for only one.
  static constexpr int rows(target gpu) { return shared_room(gpu.architecture) >= 2 * (gate_bytes + 1024) ? 64 : 128; }

  /// How many blocks share 32 columns of the result: as many as leave the least of the card idle in the last round. A
  /// block's start counts as half a turn of its warps.
  static constexpr int shares(const op::read_streams& op, target gpu) {
    const int turns = ceil_div(op.norm.rows, 2 * rows(gpu));
    const auto time = [&](int count) {
      return ceil_div(op.norm.width / group_size * count, resident_blocks(gpu, 128 / rows(gpu), gate_bytes)) *
             (2 * ceil_div(turns, count) + 1);
    };
    int best = 1;
    for (int count = 2; count <= std::min(turns, 8); ++count) best = time(count) < time(best) ? count : best;
    return best;
  }

  static constexpr launches of(const op::read_streams& op, target gpu) {
    const int height = rows(gpu);
    return {{read_streams_shape::slices, ceil_div(op.norm.rows, height), 4 * height, project_bytes(height)},
            by_fours(op.norm.rows, op.down.rows + 4),
            {op.norm.width / group_size, shares(op, gpu), 4 * height, gate_bytes}};
  }
};

constexpr launches launches_of(const op::repack& op, target /*gpu*/) { return by_fours(op.rows, op.columns); }

constexpr launches launches_of(const op::read_streams& op, target gpu) {
  using shape = read_streams_shape;
  if (op.packed) return streams_batch_shape::of(op, gpu);
  const int rank = op.down.rows, threads = op.norm.width / 8;
  return {{rank / 32 + 1, shape::slices, threads, threads / warp_size * op.norm.rows * shape::token_stride},
          {op.norm.width / group_size, 1, shape::mix_threads,
           shape::mix_threads / warp_size * shape::warp_bytes(op.up.layout) + op.norm.rows * shape::line_bytes(rank)}};
}

constexpr std::size_t workspace_bytes(const op::read_streams& op, target /*gpu*/) {
  const int narrow_floats = op.packed ? op::read_streams::streams + op.down.rows / 2 : 0;
  return (read_streams_shape::all_record_floats(op) + at(op.norm.rows, narrow_floats)) * sizeof(float);
}

constexpr launches launches_of(const op::keep_history& op, target /*gpu*/) {
  return launch_shape{ceil_div(op.channels, 256), possible_runs(op.batch)};
}

}  // namespace moraine::detail::cuda
