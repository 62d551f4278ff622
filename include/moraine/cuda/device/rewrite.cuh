// Rewrites quantized weights as turned rows of int8. The turn is made in pairs of F16, which halves its instructions
// and errs a tenth as much as the rounding after it.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/block/row_peaks.cuh"
#include "moraine/cuda/launch.cuh"
#include "moraine/cuda/product_table.cuh"
#include "moraine/cuda/warp/hadamard.cuh"

namespace moraine::detail::cuda {

/// A run of weights after H is `unit` times these values, which stay below 8,192.
struct turned_run {
  __half2 pairs[group_size / 2];
  float unit;

  template <block_format Format>
  __device__ __forceinline__ void load(const code_group& weights) {
    constexpr bool alike = !Format::halves_differ && !Format::has_offset;
    unit = weights.scale[0];
    if constexpr (!alike) {
      unit = fmaxf(fmaxf(fabsf(unit), fabsf(weights.scale[1])), group_scale::least_magnitude);
      if constexpr (Format::has_offset)
        unit = fmaxf(unit, fmaxf(fabsf(weights.offset[0]), fabsf(weights.offset[1])) / 64);
    }
    const float inverse = __fdividef(1, unit);
    MORAINE_UNROLL
    for (int i = 0; i < group_size / 2; ++i) {
      // With a byte below these bits, an F16 is 1,024 more than that byte.
      const std::uint32_t raised = pick_bytes(weights.codes[i / 2] ^ 0x80808080, 0x64, i % 2 == 0 ? 0x4140 : 0x4342);
      pairs[i] = __hsub2(pair_of(raised), __float2half2_rn(1024 + 128));
      const __half2 scale = __float2half2_rn(weights.scale[i / 8] * inverse);
      if constexpr (Format::has_offset) {
        pairs[i] = __hfma2(pairs[i], scale, __float2half2_rn(weights.offset[i / 8] * inverse));
      } else if constexpr (!alike) {
        pairs[i] = __hmul2(pairs[i], scale);
      }
      pairs[i] = __hfma2(__high2half2(pairs[i]), __floats2half2_rn(1, -1), __low2half2(pairs[i]));
      if (op::negates_pair(i)) pairs[i] = __hneg2(pairs[i]);
    }
    butterflies(pairs);
  }

  __device__ __forceinline__ float peak() const {
    __half2 most = __habs2(pairs[0]);
    MORAINE_UNROLL
    for (int i = 1; i < group_size / 2; ++i) most = __hmax2(most, __habs2(pairs[i]));
    return unit * fmaxf(__low2float(most), __high2float(most));
  }

  /// Stores the nearest integers to `factor` times the values. A sum with 1,536 has that in its low byte.
  __device__ __forceinline__ void store(__half2 factor, uint4* out) const {
    const auto two = [&](int i) { return same_bits<std::uint32_t>(__half2_raw(__hfma2(pairs[i], factor, origin()))); };
    const auto four = [&](int i) { return pick_bytes(two(2 * i), two(2 * i + 1), 0x6420); };
    out[0] = {four(0), four(1), four(2), four(3)};
    out[1] = {four(4), four(5), four(6), four(7)};
  }

  /// Keeps what `store` has rounded away.
  __device__ __forceinline__ void keep_rest(const __half2& factor) {
    MORAINE_UNROLL
    for (__half2& each : pairs) each = __hfma2(each, factor, __hsub2_rn(origin(), __hfma2(each, factor, origin())));
  }

 private:
  __device__ __forceinline__ static __half2 origin() { return __float2half2_rn(1536); }
  __device__ __forceinline__ static __half2 pair_of(std::uint32_t bits) { return same_bits<__half2_raw>(bits); }
};

template <block_format Format, layout_for<Format> Layout>
__global__ void __launch_bounds__(1024) rewrite_kernel(op::rewrite op, turn_shape shape) {
  using plain = op::plain_matrix;
  __shared__ row_peaks peaks;
  peaks.clear(shape);
  const std::uint32_t* book = share_codebook<Format>();
  const std::byte* from = op.experts ? op.experts[blockIdx.y].expert + op.offset : op.weights.data;
  std::byte* to = op.out + blockIdx.y * op.stride;
  // Spare threads repeat the last row or run, and store nothing.
  const int own_row = threadIdx.x / shape.runs, run = threadIdx.x - own_row * shape.runs;
  const int group = min(run, op.weights.columns / group_size - 1), place = min(own_row, shape.height - 1);
  const int column = run * group_size, steps = shape.runs * group_size / plain::step;
  std::byte* codes =
      to + op.as.codes_offset() + column / plain::step * plain::band * plain::step + column % plain::step;
  ptx::await_all_copies();

  MORAINE_NO_UNROLL
  for (int round = 0; round < shape.rounds; ++round) {
    const int row = (blockIdx.x * shape.rounds + round) * shape.height + place;
    turned_run own;
    own.load<Format>(load_group<Format, Layout>(from, op.weights.columns, min(row, op.weights.rows - 1), group, book));
    const float peak = peaks.of_row(round * shape.height + place, own.peak());
    if (own_row != place || row >= op.weights.rows) continue;
    const unsigned target = op.first_row + row * op.row_step;
    float* scale = reinterpret_cast<float*>(to + op.as.offset) + target;
    if (run == 0) {
      const std::byte* expert = from - op.offset;
      const float whole = peak * (op.weights.scale ? *op.weights.scale : op.terms.scale_of(expert, row));
      scale[0] = whole * (1.0F / (127 * group_size));
      if (op.fine) scale[1] = whole * (1.0F / (254 * 127 * group_size));
      if (op.as.biased) scale[op.as.held_rows()] = op.terms.bias_of(expert, row);
    }
    // In this order, the tensor cores leave each thread the results of 8 adjacent rows.
    const unsigned line = (target % plain::band & ~30U) | (target & 6) << 2 | (target & 24) >> 2;
    auto* out = reinterpret_cast<uint4*>(codes + (at(target / plain::band, steps) * plain::band + line) * plain::step);
    const float inverse = peak < group_scale::least_magnitude ? 0 : __fdividef(127, peak);
    const __half2 factor = __float2half2_rn(fminf(fmaxf(own.unit * inverse, -6e4F), 6e4F));
    own.store(factor, out);
    if (!op.fine) continue;
    own.keep_rest(factor);
    own.store(__float2half2_rn(254), out + plain::step / 16);
  }
}

template <stored_format Format>
void launch_rewrite(const op::rewrite& op, const turn_shape& shape, queue to) {
  if constexpr (block_format<Format>) {
    to.overlaps = false;  // The kernel does not call `await_earlier`.
    const auto grid = shape.launch(op.weights.rows, op.count);
    if constexpr (layout::tiles::takes(Format::id)) {
      if (op.weights.layout == layout_id::tiles)
        return launch<rewrite_kernel<Format, layout::tiles>>(grid, to, op, shape);
    }
    launch<rewrite_kernel<Format, layout::rows>>(grid, to, op, shape);
  } else {
    throw unsupported("float weights are never rewritten");
  }
}

}  // namespace moraine::detail::cuda
