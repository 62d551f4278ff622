// How a warp takes 8 rows and 32 columns of a BF16 matrix, in either layout. Lane (g, t) gets columns [8t, 8t + 8) of
// row g: any order of columns will do for a product, if both operands have it.
#pragma once

#include "moraine/core/twelve_bits.hpp"
#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/ptx/mma.cuh"
#include "moraine/cuda/warp/math.cuh"

namespace moraine::detail::cuda {

/// `start_copy` is given the lane's own 16 bytes of a tile in shared memory.
template <layout_id Layout>
struct bf16_tiles;

template <>
struct bf16_tiles<layout_id::rows> {
  __device__ __forceinline__ static packed_bytes<16> load(const matrix_view& m, int band, int tile) {
    return ptx::load_weights<16>(own(m, band, tile));
  }
  __device__ __forceinline__ static void start_copy(std::byte* to, const matrix_view& m, int band, int tile) {
    ptx::start_weight_copy(to, own(m, band, tile));
  }
  __device__ __forceinline__ static packed_bytes<16> copied(const std::byte* tile) {
    return reinterpret_cast<const packed_bytes<16>*>(tile)[lane_id()];
  }
  __device__ __forceinline__ static packed_bytes<16> in_bf16(packed_bytes<16> stored) { return stored; }

 private:
  __device__ __forceinline__ static const std::byte* own(const matrix_view& m, int band, int tile) {
    return m.data + 2 * (at(8 * band + lane_id() / 4, m.columns) + 32 * tile + lane_id() % 4 * 8);
  }
};

template <>
struct bf16_tiles<layout_id::twelve_bits> {
  __device__ __forceinline__ static packed_bytes<16> load(const matrix_view& m, int band, int tile) {
    const std::byte* from = m.data + twelve_bits::tile_at(m.columns, band, tile);
    const auto two = ptx::load_weights<8>(from + 8 * lane_id());
    return {two[0], two[1], ptx::load_weights<4>(from + twelve_bits::third_words + 4 * lane_id())[0]};
  }
  __device__ __forceinline__ static void start_copy(std::byte* to, const matrix_view& m, int band, int tile) {
    if (const int own = 16 * lane_id(); own < twelve_bits::tile_bytes)
      ptx::start_weight_copy(to, m.data + twelve_bits::tile_at(m.columns, band, tile) + own);
  }
  __device__ __forceinline__ static packed_bytes<16> copied(const std::byte* tile) {
    const uint2 two = reinterpret_cast<const uint2*>(tile)[lane_id()];
    return {two.x, two.y, reinterpret_cast<const std::uint32_t*>(tile + twelve_bits::third_words)[lane_id()]};
  }
  /// In units of the matrix's scale.
  __device__ __forceinline__ static packed_bytes<16> in_bf16(packed_bytes<16> stored) {
    constexpr std::uint32_t lifts = 0x77807780;
    static_assert(twelve_bits::lift == 0x1p112F);
    packed_bytes<16> eight;
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) eight.word[i] = ptx::multiply_bf16(twelve_bits::pair(stored.word, i), lifts);
    return eight;
  }
};

/// Adds the product of 16 rows, as two tiles, with the 8 of a third.
__device__ __forceinline__ void add_tiles(float (&sums)[4], packed_bytes<16> upper, packed_bytes<16> lower,
                                          packed_bytes<16> x) {
  ptx::mma_bf16(sums, {upper[0], lower[0], upper[1], lower[1]}, x[0], x[1]);
  ptx::mma_bf16(sums, {upper[2], lower[2], upper[3], lower[3]}, x[2], x[3]);
}

}  // namespace moraine::detail::cuda
