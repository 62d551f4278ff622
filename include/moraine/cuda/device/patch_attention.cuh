// Attention of every patch to every other, with a running softmax, so that scores never leave the registers.
#pragma once

#include "moraine/cuda/device/patches.cuh"
#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/cuda/ptx/softmax.cuh"

namespace moraine::detail::cuda {

/// A warp's 32 queries, as two tiles m of 16. In each, a thread has rows g and g + 8, which are its halves h.
template <int Size>
class patch_queries {
 public:
  using shape = patch_attention_shape;
  static constexpr int pieces = Size / 8;  ///< Of 16 bytes, in a head.

  static_assert(shape::keys == 64 && shape::queries == shape::threads && (pieces == 8 || pieces == 9));

  __device__ __forceinline__ explicit patch_queries(const op::attend_patches& op) {
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int patch = op.first + min(row(i / 2, i % 2), op.out.rows - 1);
      const auto* query = reinterpret_cast<const std::uint32_t*>(op.in.data + 2 * op.in.start(0, blockIdx.y, patch));
      MORAINE_UNROLL
      for (int piece = 0; piece < pieces; ++piece) queries_[i / 2][piece][i % 2] = query[4 * piece + lane_id() % 4];
    }
  }

  /// `stage` has a line for each key, and then for each value. Only the first `count` of them count.
  __device__ __forceinline__ void meet(const std::byte* stage, int count) {
    float scores[2][8][4] = {};  // (m, 8 keys, fragment)
    score(stage, scores);
    if (count < shape::keys) {
      MORAINE_UNROLL
      for (int i = 0; i < 32; ++i) {
        if (i / 4 * 8 + lane_id() % 4 * 2 + i % 2 >= count) scores[0][i / 4][i % 4] = scores[1][i / 4][i % 4] = lowest;
      }
    }
    std::uint32_t weights[2][8][2];  // (m, 8 keys, h)
    weigh(scores, weights);
    add_values(stage + shape::keys * shape::line_bytes, weights);
  }

  __device__ __forceinline__ void store(const op::features& out) const {
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int m = i / 2, h = i % 2;
      const float inverse = 1 / lane_sum<4>(totals_[m][h]);
      if (row(m, h) >= out.rows) continue;
      auto* to = reinterpret_cast<std::uint32_t*>(out.data + 2 * (at(row(m, h), out.columns) + blockIdx.y * Size));
      MORAINE_UNROLL
      for (int n = 0; n < pieces; ++n)
        to[4 * n + lane_id() % 4] = two_f16(inverse * sums_[m][n][2 * h], inverse * sums_[m][n][2 * h + 1]);
    }
  }

 private:
  static constexpr float lowest = -1e30F;  // Below any product of F16 heads, and still finite after the scale.

  __device__ __forceinline__ static int row(int m, int h) {
    return blockIdx.x * shape::queries + warp_id() * 32 + m * 16 + h * 8 + lane_id() / 4;
  }

  __device__ __forceinline__ void score(const std::byte* keys, float (&scores)[2][8][4]) const {
    std::uint32_t b[4];
    MORAINE_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int first = i / 8 * 4, n = i % 8;
      ptx::load_fragments(b, keys + (8 * n + lane_id() % 8) * shape::line_bytes + (first + lane_id() / 8) * 16);
      MORAINE_UNROLL
      for (int j = 0; j < 4; ++j) {
        const int m = j % 2, k = j / 2 * 2;
        const auto &low = queries_[m][first + k], &high = queries_[m][first + k + 1];
        ptx::mma_f16(scores[m][n], {low[0], low[1], high[0], high[1]}, b[k], b[k + 1]);
      }
    }
    if constexpr (pieces == 9) {
      MORAINE_UNROLL
      for (int first = 0; first < 8; first += 4) {
        ptx::load_fragments(b, keys + (8 * first + lane_id()) * shape::line_bytes + 8 * 16);
        MORAINE_UNROLL
        for (int j = 0; j < 8; ++j)
          ptx::short_mma_f16(scores[j % 2][first + j / 2], queries_[j % 2][8][0], queries_[j % 2][8][1], b[j / 2]);
      }
    }
  }

  __device__ __forceinline__ void weigh(const float (&scores)[2][8][4], std::uint32_t (&weights)[2][8][2]) {
    constexpr float log2_e = 1.44269504F, unit = op::features::gpu_unit;
    const float scale = log2_e * unit * unit / sqrtf(Size);
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int m = i / 2, h = i % 2;
      float top = tops_[m][h];
      MORAINE_UNROLL
      for (int n = 0; n < 8; ++n) top = fmaxf(top, fmaxf(scores[m][n][2 * h], scores[m][n][2 * h + 1]));
      top = lane_max<4>(top);
      const float kept = ptx::power_of_two((tops_[m][h] - top) * scale);
      tops_[m][h] = top;
      totals_[m][h] *= kept;
      MORAINE_UNROLL
      for (int n = 0; n < pieces; ++n) sums_[m][n][2 * h] *= kept, sums_[m][n][2 * h + 1] *= kept;
      MORAINE_UNROLL
      for (int n = 0; n < 8; ++n) {
        // The difference comes first, so that the top's weight is 1 however large the scores are.
        const float low = ptx::power_of_two((scores[m][n][2 * h] - top) * scale);
        const float high = ptx::power_of_two((scores[m][n][2 * h + 1] - top) * scale);
        totals_[m][h] += low + high;
        weights[m][n][h] = same_bits<std::uint32_t>(__half2_raw(__floats2half2_rn(low, high)));
      }
    }
  }

  __device__ __forceinline__ void add_values(const std::byte* values, const std::uint32_t (&weights)[2][8][2]) {
    MORAINE_UNROLL
    for (int i = 0; i < 2 * pieces; ++i) {
      const int first = i / pieces * 4, n = i % pieces;
      std::uint32_t b[4];
      ptx::load_transposed_fragments(b, values + (8 * first + lane_id()) * shape::line_bytes + n * 16);
      MORAINE_UNROLL
      for (int j = 0; j < 4; ++j) {
        const int m = j % 2, k = j / 2 * 2;
        const auto &low = weights[m][first + k], &high = weights[m][first + k + 1];
        ptx::mma_f16(sums_[m][n], {low[0], low[1], high[0], high[1]}, b[k], b[k + 1]);
      }
    }
  }

  std::uint32_t queries_[2][pieces][2];  // (m, piece, h)
  float sums_[2][pieces][4] = {};
  float tops_[2][2] = {{lowest, lowest}, {lowest, lowest}};
  float totals_[2][2] = {};  // Of this thread's keys only.
};

template <int Size>
__global__ void __launch_bounds__(patch_attention_shape::threads, 2) attend_patches_kernel(op::attend_patches op) {
  using shape = patch_attention_shape;
  constexpr int pieces = patch_queries<Size>::pieces;
  ptx::await_earlier();
  std::byte* stages = ptx::dynamic_shared<std::byte>();
  const auto stage_of = [&](int first) { return stages + first / shape::keys % shape::stages * shape::stage_bytes; };
  const std::byte* keys = op.in.data + 2 * op.in.start(1, blockIdx.y, 0);
  const std::byte* values = op.in.data + 2 * op.in.start(2, blockIdx.y, 0);
  // Beyond the last patch it is repeated, since even a weight of zero needs a number.
  const auto start_keys = [&](int first) {
    for (int i = threadIdx.x; i < shape::keys * pieces; i += shape::threads) {
      const int line = i / pieces, piece = i % pieces;
      const int offset = (min(first + line, op.in.patches - 1) * pieces + piece) * 16;
      std::byte* to = stage_of(first) + line * shape::line_bytes + piece * 16;
      ptx::start_copy(to, keys + offset);
      ptx::start_copy(to + shape::keys * shape::line_bytes, values + offset);
    }
  };

  start_keys(0);
  patch_queries<Size> own(op);
  for (int first = 0; first < op.in.patches; first += shape::keys) {
    ptx::await_all_copies();
    if (first + shape::keys < op.in.patches) start_keys(first + shape::keys);
    own.meet(stage_of(first), op.in.patches - first);
  }
  own.store(op.out);
}

}  // namespace moraine::detail::cuda
