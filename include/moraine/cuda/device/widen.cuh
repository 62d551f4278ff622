// Decodes weights of any format to BF16.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/launch.cuh"
#include "moraine/cuda/product_table.cuh"
#include "moraine/cuda/tuning/matmul.hpp"
#include "moraine/cuda/warp/bf16_tiles.cuh"

namespace moraine::detail::cuda {

/// A thread has one group.
template <stored_format Format, class Layout>
__global__ void __launch_bounds__(widen_threads) widen_kernel(op::widen op) {
  const matrix_view& m = op.weights;
  const unsigned groups = m.columns / group_size, index = blockIdx.x * widen_threads + threadIdx.x;
  float values[group_size];
  if constexpr (block_format<Format>) {
    const std::uint32_t* book = share_codebook<Format>();
    if constexpr (has_codebook<Format>) ptx::await_all_copies();
    if (index / groups >= m.rows) return;
    const code_group group = load_group<Format, Layout>(m.data, m.columns, index / groups, index % groups, book);
    MORAINE_UNROLL
    for (int i = 0; i < group_size; ++i) {
      values[i] = group.scale[i / 16] * static_cast<std::int8_t>(group.codes[i / 4] >> (i % 4 * 8));
      if constexpr (Format::has_offset) values[i] += group.offset[i / 16];
    }
  } else {
    if (index / groups >= m.rows) return;
    constexpr int unit = 16 / Format::block_bytes;
    MORAINE_UNROLL
    for (int i = 0; i < group_size; ++i)
      values[i] =
          Format::value(load_bytes<16>(m.data + at(index, group_size * Format::block_bytes) + i / unit * 16), i % unit);
  }
  const float scale = m.scale ? *m.scale : 1;
  auto* out = reinterpret_cast<uint4*>(op.out + at(index, group_size));
  MORAINE_UNROLL
  for (int i = 0; i < group_size; i += 8) {
    const auto two = [&](int j) { return ptx::two_bf16(values[i + j] * scale, values[i + j + 1] * scale); };
    out[i / 8] = {two(0), two(2), two(4), two(6)};
  }
}

/// A warp has four tiles.
template <class Tiles>
__global__ void __launch_bounds__(widen_threads) widen_tiles_kernel(op::widen op) {
  const matrix_view& m = op.weights;
  const unsigned tiles = m.columns / group_size;
  const std::uint32_t scales = ptx::two_bf16(*m.scale, *m.scale);
  packed_bytes<16> stored[4];
  const auto index = [&](int i) { return min(4 * warp_in_grid() + i, m.rows / 8 * tiles - 1); };
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) stored[i] = Tiles::load(m, index(i) / tiles, index(i) % tiles);
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    packed_bytes<16> eight = Tiles::in_bf16(stored[i]);
    MORAINE_UNROLL
    for (std::uint32_t& two : eight.word) two = ptx::multiply_bf16(two, scales);
    const std::int64_t first = at(index(i) / tiles * 8 + lane_id() / 4, m.columns) + index(i) % tiles * group_size;
    reinterpret_cast<packed_bytes<16>*>(op.out + first)[lane_id() % 4] = eight;
  }
}

template <stored_format Format>
void launch_widen(const op::widen& op, const launch_shape& shape, queue to) {
  to.overlaps = false;  // The kernel does not call `await_earlier`.
  if constexpr (layout::tiles::takes(Format::id)) {
    if (op.weights.layout == layout_id::tiles) return launch<widen_kernel<Format, layout::tiles>>(shape, to, op);
  }
  if constexpr (Format::id == format_id::bf16) {
    if (op.weights.layout == layout_id::twelve_bits)
      return launch<widen_tiles_kernel<bf16_tiles<layout_id::twelve_bits>>>(shape, to, op);
  }
  launch<widen_kernel<Format, layout::rows>>(shape, to, op);
}

}  // namespace moraine::detail::cuda
