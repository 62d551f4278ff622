// The kernels of a picture's encoder that pass once over their rows.
#pragma once

#include "moraine/cuda/tuning/patches.hpp"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// Saturated.
__device__ __forceinline__ std::uint32_t two_f16(float low, float high) {
  return to_f16(low) | static_cast<std::uint32_t>(to_f16(high)) << 16;
}

__device__ __forceinline__ std::uint32_t two_features(float low, float high) {
  constexpr float scale = 1 / op::features::gpu_unit;
  return two_f16(scale * low, scale * high);
}

__device__ __forceinline__ void store_features(const op::features& out, std::int64_t index, quad x) {
  *reinterpret_cast<uint2*>(out.data + 2 * index) = {two_features(x.v[0], x.v[1]), two_features(x.v[2], x.v[3])};
}

MORAINE_KERNEL void __launch_bounds__(256) cut_patches_kernel(op::cut_patches op) {
  ptx::await_earlier();
  const own_quad own(op.out.columns);
  if (own.row >= op.out.rows) return;
  const auto place = op.grid.cell_of(op.first + own.row);
  quad x;
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) x.v[i] = op.value(place, own.column + i);
  store_features(op.out, own.index, x);
}

MORAINE_KERNEL void __launch_bounds__(256) sample_positions_kernel(op::sample_positions op) {
  ptx::await_earlier();
  const own_quad own(op.width);
  if (own.row >= op.grid.count()) return;
  const auto place = op.grid.cell_of(own.row);
  const auto y = op.along(place.row, op.grid.rows), x = op.along(place.column, op.grid.columns);
  const auto across = [&](int line) {
    return quad::load(op.entry(line, x.low) + own.column) * (1 - x.share) +
           quad::load(op.entry(line, x.high) + own.column) * x.share;
  };
  (across(y.low) * (1 - y.share) + across(y.high) * y.share).store(op.out + own.index);
}

/// A warp for each row, which it reads three times: the cache has it after the first.
MORAINE_KERNEL void __launch_bounds__(128) layer_norm_kernel(op::layer_norm op) {
  ptx::await_earlier();
  const int row = warp_in_grid(), width = op.out.columns;
  if (row >= op.out.rows) return;
  const float* in = op.in + at(row, width);
  float sum = 0, squares = 0;
  for (int i = 4 * lane_id(); i < width; i += 4 * warp_size) sum += quad::load(in + i).sum();
  const float shift = -lane_sum(sum) / width;
  const auto centred = [&](int i) { return quad::load(in + i) + quad{shift, shift, shift, shift}; };
  for (int i = 4 * lane_id(); i < width; i += 4 * warp_size) squares += (centred(i) * centred(i)).sum();
  const float inverse = rsqrtf(lane_sum(squares) / width + op.epsilon);
  for (int i = 4 * lane_id(); i < width; i += 4 * warp_size)
    store_features(op.out, at(row, width) + i,
                   centred(i) * inverse * quad::load(op.gain + i) + quad::load(op.bias + i));
}

MORAINE_KERNEL void __launch_bounds__(256) split_heads_kernel(op::split_heads op) {
  ptx::await_earlier();
  const int size = op.out.size, quarter = size / 4, kind = blockIdx.y;
  const own_quad own(size);
  if (own.row >= op.in.rows) return;
  const int pair = own.column / 2, patch = op.first + own.row;
  const auto place = op.grid.cell_of(patch);
  float cosines[2] = {1, 1}, sines[2] = {0, 0};
  MORAINE_UNROLL
  for (int i = 0; i < 2; ++i) {
    if (kind == 2 || op.rope_base == 0) continue;
    const float frequency = powf(op.rope_base, -4.F * ((pair + i) % quarter) / size);
    sincosf(static_cast<float>(pair + i < quarter ? place.row : place.column) * frequency, &sines[i], &cosines[i]);
  }
  // In words of two values, so the other half of a head is `quarter` further on.
  const auto* in = reinterpret_cast<const std::uint32_t*>(op.in.data) +
                   (at(own.row, op.in.columns) + kind * op.out.heads * size + pair) / 2;
  MORAINE_UNROLL_4
  for (int head = 0; head < op.out.heads; ++head) {
    const std::uint32_t low = __ldg(in + head * (size / 2)), high = __ldg(in + head * (size / 2) + quarter);
    const float a[2] = {from_f16(low), from_f16(low >> 16)}, b[2] = {from_f16(high), from_f16(high >> 16)};
    auto* out = reinterpret_cast<std::uint32_t*>(op.out.data) + (op.out.start(kind, head, patch) + pair) / 2;
    out[0] = two_f16(a[0] * cosines[0] - b[0] * sines[0], a[1] * cosines[1] - b[1] * sines[1]);
    out[quarter] = two_f16(a[0] * sines[0] + b[0] * cosines[0], a[1] * sines[1] + b[1] * cosines[1]);
  }
}

}  // namespace moraine::detail::cuda
