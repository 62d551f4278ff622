// The encoder's products: F16 on tensor cores, with sums in F32.
#pragma once

#include "moraine/cuda/device/patches.cuh"
#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/format/concepts.hpp"

namespace moraine::detail::cuda {

/// Writes the weights to the workspace as F16.
template <class Format>
__global__ void __launch_bounds__(256) narrow_weights_kernel(op::patch_linear op) {
  ptx::await_earlier();
  constexpr int count = float_format<Format> ? 4 : group_size;
  const std::int64_t first = thread_in_grid() * count;
  if (first >= at(op.weights.rows, op.weights.columns)) return;
  auto* out = reinterpret_cast<uint2*>(op.workspace + 2 * first);
  if constexpr (float_format<Format>) {
    const auto bytes = load_bytes<4 * Format::block_bytes>(op.weights.data + first * Format::block_bytes);
    *out = {two_f16(Format::value(bytes, 0), Format::value(bytes, 1)),
            two_f16(Format::value(bytes, 2), Format::value(bytes, 3))};
  } else {
    static_assert(Format::weights_per_block == group_size && !Format::has_offset && !Format::halves_differ);
    const adjacent_bytes<2> block{op.weights.data + thread_in_grid() * Format::block_bytes};
    const code_group group = Format::unpack(block, 0, nullptr);
    MORAINE_UNROLL
    for (int i = 0; i < group_size / 4; ++i) {
      const auto value = [&](int byte) {
        return group.scale[0] * static_cast<std::int8_t>(group.codes[i] >> 8 * byte);
      };
      out[i] = {two_f16(value(0), value(1)), two_f16(value(2), value(3))};
    }
  }
}

/// Of two neighbouring results.
template <op::patch_result Result>
__device__ __forceinline__ void finish_patch_pair(const op::patch_linear& op, std::int64_t index, float2 y) {
  if constexpr (Result == op::patch_result::added) {
    auto& sums = *reinterpret_cast<float2*>(op.sums + index);
    sums = {sums.x + y.x, sums.y + y.y};
  } else {
    const auto activated = [](float value) {
      if constexpr (Result == op::patch_result::tanh_gelu)
        value = activation{1, activation::curve::gelu}(value, 1.F, [](float x) { return sigmoid(x); });
      if constexpr (Result == op::patch_result::exact_gelu) value *= 0.5F + 0.5F * erff(value * 0.707106781F);
      return value;
    };
    *reinterpret_cast<std::uint32_t*>(op.out.data + 2 * index) = two_features(activated(y.x), activated(y.y));
  }
}

/// The weights must be F16. A stage has the block's patches and then its weights, a line for each.
template <op::patch_result Result>
__global__ void __launch_bounds__(patch_linear_shape::threads, 2) patch_linear_kernel(op::patch_linear op) {
  using shape = patch_linear_shape;
  constexpr int pass_lines = shape::threads / 4, passes = 2 * shape::side / pass_lines, quarter = shape::side / 2;
  ptx::await_earlier();
  std::byte* stages = ptx::dynamic_shared<std::byte>();
  // A line has four pieces of 16 bytes. Their order changes every other line, which spreads ldmatrix over the banks.
  const auto place = [](int line, int piece) { return line * shape::line_bytes + (piece ^ (line >> 1 & 3)) * 16; };
  const int first_row = blockIdx.y * shape::side, first_column = blockIdx.x * shape::side, depth = op.in.columns;
  const int own_line = threadIdx.x / 4, own_piece = threadIdx.x % 4;
  const std::byte* sources[passes];
  MORAINE_UNROLL
  for (int i = 0; i < passes; ++i) {
    const int line = own_line + i * pass_lines % shape::side;
    sources[i] = i < passes / 2 ? op.in.data + 2 * at(min(first_row + line, op.in.rows - 1), depth)
                                : op.weights.data + 2 * at(min(first_column + line, op.weights.rows - 1), depth);
  }
  const int steps = ceil_div(depth, shape::step);
  const auto start_step = [&](int step) {
    std::byte* to = stages + step % shape::stages * shape::stage_bytes + place(own_line, own_piece);
    if (const int column = step * shape::step + 8 * own_piece; column < depth) {
      MORAINE_UNROLL
      for (int i = 0; i < passes; ++i)
        ptx::start_copy(to + i * pass_lines * shape::line_bytes, sources[i] + 2 * column);
    } else if (step < steps) {
      MORAINE_UNROLL
      for (int i = 0; i < passes; ++i) *reinterpret_cast<uint4*>(to + i * pass_lines * shape::line_bytes) = {};
    }
    ptx::close_copy_group();
  };

  const int lane = lane_id(), warp_row = warp_id() / 2 * quarter, warp_column = warp_id() % 2 * quarter;
  float sums[4][8][4] = {};  // (16 patches, 8 rows of weights, fragment)
  for (int step = 0; step < shape::stages - 1; ++step) start_step(step);
  for (int step = 0; step < steps; ++step) {
    ptx::await_copies<shape::stages - 2>();
    __syncthreads();
    start_step(step + shape::stages - 1);
    const std::byte* stage = stages + step % shape::stages * shape::stage_bytes;
    MORAINE_UNROLL
    for (int piece = 0; piece < 4; piece += 2) {
      std::uint32_t a[4][4], b[4][4];
      MORAINE_UNROLL
      for (int i = 0; i < 4; ++i) {
        ptx::load_fragments(a[i], stage + place(warp_row + 16 * i + lane % 16, piece + lane / 16));
        ptx::load_fragments(
            b[i], stage + place(shape::side + warp_column + 16 * i + lane / 16 * 8 + lane % 8, piece + lane / 8 % 2));
      }
      MORAINE_UNROLL
      for (int n = 0; n < 8; ++n) {
        MORAINE_UNROLL
        for (int m = 0; m < 4; ++m) ptx::mma_f16(sums[m][n], a[m], b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
      }
    }
  }

  MORAINE_UNROLL
  for (int n = 0; n < 8; ++n) {
    const int column = first_column + warp_column + 8 * n + lane % 4 * 2;
    if (column >= op.weights.rows) continue;
    const float2 bias = op.bias ? *reinterpret_cast<const float2*>(op.bias + column) : float2{};
    MORAINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int row = first_row + warp_row + 8 * i + lane / 4;
      if (row >= op.in.rows) continue;
      constexpr float unit = op::features::gpu_unit;
      finish_patch_pair<Result>(
          op, at(row, op.weights.rows) + column,
          {unit * sums[i / 2][n][i % 2 * 2] + bias.x, unit * sums[i / 2][n][i % 2 * 2 + 1] + bias.y});
    }
  }
}

}  // namespace moraine::detail::cuda
