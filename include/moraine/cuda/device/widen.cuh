// Decodes weights of any format to BF16.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/launch.cuh"
#include "moraine/cuda/product_table.cuh"
#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/cuda/tuning/matmul.hpp"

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

template <stored_format Format>
void launch_widen(const op::widen& op, const launch_shape& shape, queue to) {
  to.overlaps = false;  // The kernel does not call `await_earlier`.
  if constexpr (layout::tiles::takes(Format::id)) {
    if (op.weights.layout == layout_id::tiles) return launch<widen_kernel<Format, layout::tiles>>(shape, to, op);
  }
  launch<widen_kernel<Format, layout::rows>>(shape, to, op);
}

}  // namespace moraine::detail::cuda
