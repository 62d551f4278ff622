// Several operations in one. On the GPU a step is bound by the length of its chain of kernels, and a batch's
// hyper-connections by the bytes that they move. Only offloading backends have these, and each says which operands it
// takes.
#pragma once

#include "moraine/core/backend.hpp"
#include "moraine/core/packed_residual.hpp"

namespace moraine::detail::op {

/// With X the output of `norm`: gates = inject . X, and `mix_streams` with gate = up . silu(down . X / streams).
/// The inputs of both products are rounded to BF16.
struct read_streams {
  static constexpr int streams = 4, most_width = 2560, most_rank = 320;

  add_norm norm;                 // Its `out` and `inverse_rms` are not used.
  matrix_view down, inject, up;  // `inject` may have no rows. Without `packed`, the others may be in twelve bits.
  float* gates;                  // (rows, streams). May be `norm.inject`.
  activations out;
  packed_quad* packed = nullptr;   // In place of `norm.residual`. More rows than a step has need it.
  std::byte* workspace = nullptr;  // The backend's `workspace_bytes` of this operation.

  constexpr bool suits(target processor) const {
    return (packed || norm.rows <= max_step_rows) && suits_weights(processor);
  }

  constexpr bool suits_weights(target processor) const {
    const auto bf16 = [](const matrix_view& m) {
      const bool scaled = m.scale && m.layout != layout_id::twelve_bits;
      return m.rows == 0 || (m.format == format_id::bf16 && !scaled && !m.rotation);
    };
    return suits_sizes(processor, norm.streams, norm.width, down.rows) && bf16(down) && bf16(inject) && bf16(up);
  }

  static constexpr bool suits_sizes(target processor, int stream_count, int width, int rank) {
    return processor.architecture >= 80 && stream_count == streams && width % 256 == 0 && width <= most_width &&
           rank <= most_rank;
  }
};

/// Copies a residual from `values` to `packed`, or back.
struct repack {
  float* values;
  packed_quad* packed;
  int rows, columns;
  bool packs;
};

/// Two products of which neither touches what the other writes. Where kernels can overlap they share a stream, since
/// the next kernel can start early only beside those of its own.
struct linear_pair {
  linear first, second;

  constexpr bool suits(target processor) const {
    return processor.gpu() && first.in.rows <= max_step_rows && !first.weights.rotation && !second.weights.rotation;
  }
};

/// `delta_prepare`, `delta_scan` and `gated_norm`, with nothing stored in between. Without `norm.gate` only the state
/// is updated. In a graph, no earlier operation may write the state or the batch's description.
struct delta_step {
  delta_prepare prepare;
  state_view state;
  gated_norm norm;

  constexpr bool suits(target processor) const { return processor.gpu() && prepare.batch.rows <= max_step_rows; }
};

/// `delta_prepare` and `delta_scan` for one run of a span. Q, k, v and the state meet in F16, which saturates. The
/// state itself stays in F32.
struct delta_span {
  static constexpr int taps = 4;

  delta_prepare prepare;         // Its `out` and `gates` are not used.
  const std::uint16_t* bf16_in;  // Unless null, in place of `prepare.in`.
  state_view state;
  std::uint16_t* out;              // (rows, value_heads, size), in F16
  std::byte* workspace = nullptr;  // The backend's `workspace_bytes` of this operation.
};

/// Whether a warp can rotate its activations on their way to a product: it holds 128 of them.
constexpr bool rotates_in_passing(input_rotation rotation) { return !rotation || rotation.block == 128; }

/// `hidden`, rotated and rounded to 8 bits, and an `expert_linear` of it. Of `hidden.out` only the sizes are used.
/// In a graph it must directly follow an `expert_linear` with the same tiles.
struct expert_down {
  tile_list work;  // Without `row_of`.
  expert_matrix weights;
  swiglu hidden;
  float* out;  // (pairs, weights.rows)
  input_rotation rotation{};

  constexpr bool suits(target processor) const {
    return processor.gpu() && work.chunk == 1 && !is_float(weights.format) && rotates_in_passing(rotation);
  }
};

/// The same with a `linear`, whose `in` is not used, and whose weights have the rotation.
struct dense_down {
  swiglu hidden;
  linear down;

  constexpr bool suits(target processor) const {
    return processor.gpu() && hidden.out.rows <= max_step_rows && !is_float(down.weights.format) &&
           down.weights.layout == layout_id::rows && rotates_in_passing(down.weights.rotation);
  }
};

}  // namespace moraine::detail::op
