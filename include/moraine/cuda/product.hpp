// What every product kernel is given.
#pragma once

#include "moraine/cuda/launch_shape.hpp"
#include "moraine/format/concepts.hpp"

namespace moraine::detail::cuda {

/// The weights of a row that a thread takes at a time in the file's layout.
MORAINE_INLINE constexpr int piece_width(int block_weights) { return block_weights == 256 ? 256 : 128; }

template <class Format>
concept has_codebook = !std::is_void_v<typename Format::codebook>;

template <class Format>
constexpr int codebook_bytes() {
  if constexpr (has_codebook<Format>) {
    return sizeof(Format::codebook::table);
  } else {
    return 0;
  }
}

/// The scales and offsets of a group of weights.
template <class Format>
inline constexpr int terms_of = (Format::halves_differ ? 2 : 1) * (Format::has_offset ? 2 : 1);

/// What the shape of a launch needs to know of a format.
struct format_sizes {
  int block_weights, block_bytes, terms = 0, book_bytes = 0;

  template <stored_format Format>
  static constexpr format_sizes of() {
    if constexpr (block_format<Format>) {
      return {Format::weights_per_block, Format::block_bytes, terms_of<Format>, codebook_bytes<Format>()};
    } else {
      return {1, Format::block_bytes};
    }
  }
};

/// A matrix times some tokens. Without `work.tiles`, tile y is tokens [y * chunk, (y + 1) * chunk) of `in`.
struct product {
  /// Up to here a chunk is bound by memory, and beyond it runs on tensor cores.
  static constexpr int matvec_chunk = 4;

  matrix_view weights;  ///< With tiles, `data` is unused.
  format_sizes format;
  activations in;
  target gpu;
  op::tile_list work = dense_work();
  std::int64_t offset = 0;  ///< Into each tile's expert.
  expert_terms terms{};
  bool has_terms = terms || weights.scale != nullptr;  ///< So that a kernel without any tests only this.
  int row_bytes = weights.columns / format.block_weights * format.block_bytes;
  /// Unless null, the input is `form` of these, as in `op::swiglu`, through `weights.rotation`. `in` then gives only
  /// the sizes.
  const float *gate = nullptr, *up = nullptr;
  int gate_stride = 0;
  activation form{};
  bool independent = false;  ///< Of the kernel just before. See `ptx::await_inputs`.

  constexpr bool decoding() const { return work.chunk <= matvec_chunk; }

  constexpr product activating(const op::swiglu& hidden) const {
    product fused = *this;
    fused.gate = hidden.gate;
    fused.up = hidden.up;
    fused.gate_stride = hidden.stride;
    fused.form = hidden.form;
    return fused;
  }

  constexpr op::tile_list dense_work() const {
    const bool step = in.rows <= max_step_rows && !(weights.format == format_id::bf16 && in.bf16);
    const int chunk = step ? (in.rows == 1 ? 1 : matvec_chunk) : in.rows <= 64 ? 32 : 128;
    return {nullptr, ceil_div(in.rows, chunk), chunk, nullptr};
  }
};

}  // namespace moraine::detail::cuda
