// Makes the turned form of activations from their BF16 form.
#pragma once

#include "moraine/cuda/block/row_peaks.cuh"
#include "moraine/cuda/warp/hadamard.cuh"
#include "moraine/format/bytes.hpp"

namespace moraine::detail::cuda {

MORAINE_KERNEL void __launch_bounds__(1024) turn_kernel(op::turn op, turn_shape shape) {
  const activations& rows = op.rows;
  __shared__ row_peaks peaks;
  peaks.clear(shape);
  const int own_row = threadIdx.x / shape.runs, column = (threadIdx.x - own_row * shape.runs) * group_size;
  const int place = min(own_row, shape.height - 1), row = blockIdx.x * shape.height + place;
  const bool live = own_row == place && row < rows.rows;
  float values[group_size] = {}, most = 0;
  if (live && column < rows.columns) {
    const auto* from = reinterpret_cast<const packed_bytes<16>*>(rows.bf16 + at(row, rows.columns) + column);
    MORAINE_UNROLL
    for (int i = 0; i < group_size / 8; ++i) {
      const packed_bytes<16> eight = from[i];
      MORAINE_UNROLL
      for (int j = 0; j < 8; ++j)
        values[8 * i + j] = from_bf16(eight[j / 2] >> j % 2 * 16) * (op::negates_pair(4 * i + j / 2) ? -1.0F : 1.0F);
    }
  }
  butterflies(values);
  most = values[0];  // One NaN has become 32.
  MORAINE_UNROLL
  for (const float each : values) most = fmaxf(fabsf(most), fabsf(each));
  __syncthreads();
  const float peak = peaks.of_row(place, most);
  if (!live) return;
  if (column == 0) rows.row_scales[row] = peak / 127;
  const float inverse = peak < group_scale::least_magnitude ? 0 : 127 / peak;
  const auto code = [&](int i) { return __float_as_uint(fmaf(values[i], inverse, 0x1.8p23F)); };
  const auto four = [&](int i) {
    return pick_bytes(pick_bytes(code(i), code(i + 1), 0x40), pick_bytes(code(i + 2), code(i + 3), 0x40), 0x5410);
  };
  auto* out = reinterpret_cast<uint4*>(rows.turned + at(row, shape.runs * group_size) + column);
  out[0] = {four(0), four(4), four(8), four(12)};
  out[1] = {four(16), four(20), four(24), four(28)};
}

}  // namespace moraine::detail::cuda
