// A block's 128 rows by `Chunk` tokens of results, as the tensor cores hold them.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/tuning/matmul.hpp"
#include "moraine/cuda/warp/lines.cuh"

namespace moraine::detail::cuda {

/// A warp has 32 rows, and every other strip of 16 tokens: alternating spreads a short tile over both halves of the
/// block.
template <int Chunk>
struct accumulator {
  static constexpr int strips = Chunk / 32;
  float sums[strips][2][2][4] = {};  // (strip, 8 tokens of it, 16 rows, fragment)

  __device__ __forceinline__ static int first_row(int m) { return warp_id() % 4 * 32 + m * 16; }
  __device__ __forceinline__ static int first_token(int strip) { return strip * 32 + warp_id() / 4 * 16; }
  /// Of element i of a fragment.
  __device__ __forceinline__ static int row(int m, int i) { return first_row(m) + lane_id() / 4 + i / 2 * 8; }
  __device__ __forceinline__ static int token(int strip, int n, int i) {
    return first_token(strip) + n * 8 + lane_id() % 4 * 2 + i % 2;
  }

  /// 16 rows of 32 bytes, as an `a` operand.
  __device__ __forceinline__ static void load_rows(std::uint32_t (&a)[4], const std::byte* rows, int stride, int m) {
    ptx::load_fragments(a, rows + (first_row(m) + lane_id() % 16) * stride + lane_id() / 16 * 16);
  }

  /// 16 tokens of 32 bytes: b[2n] and b[2n + 1] are the `b` operand for 8 of them.
  __device__ __forceinline__ static void load_tokens(std::uint32_t (&b)[4], const std::byte* tokens, int stride,
                                                     int strip) {
    ptx::load_fragments(
        b, tokens + (first_token(strip) + lane_id() / 16 * 8 + lane_id() % 8) * stride + (lane_id() & 8) * 2);
  }

  /// Part `part` of 16 rows, as an `a` operand. The lines are shuffled, and a part is 32 of their `Bytes`.
  template <int Bytes>
  __device__ __forceinline__ static void load_rows(std::uint32_t (&a)[4], const std::byte* rows, int part, int m) {
    const int own = shuffled_lines<Bytes>::place(first_row(0) + lane_id() % 16, lane_id() / 16);
    ptx::load_fragments(a, rows + (own ^ 32 * part) + 16 * m * Bytes);
  }

  /// The same of 16 tokens: b[2n] and b[2n + 1] are the `b` operand for 8 of them.
  template <int Bytes>
  __device__ __forceinline__ static void load_tokens(std::uint32_t (&b)[4], const std::byte* tokens, int part,
                                                     int strip) {
    const int own =
        shuffled_lines<Bytes>::place(first_token(0) + lane_id() / 16 * 8 + lane_id() % 8, lane_id() / 8 % 2);
    ptx::load_fragments(b, tokens + (own ^ 32 * part) + strip * 32 * Bytes);
  }

  template <class Epilogue>
  __device__ __forceinline__ void hand_to(const Epilogue& finish, const block_tile& tile, const product& p) {
    const int first = blockIdx.x * matmul_shape::rows + row(0, 0), rows = p.weights.rows;
    apply_terms(p, tile.weights, first, [&](auto change) {
      MORAINE_UNROLL
      for (int i = 0; i < strips * 2; ++i) change(sums[i / 2][i % 2]);
    });
    MORAINE_UNROLL
    for (int i = 0; i < strips * 4; ++i) {
      const int strip = i / 4, n = i / 2 % 2, t = token(strip, n, i % 2);
      if (t >= tile.count) break;
      finish_rows(finish, tile.first + t, first, rows, sums[strip][n], i % 2);
    }
  }
};

}  // namespace moraine::detail::cuda
