// One thread's piece of a quantized row, times the tokens of a step. It is unpacked once, with constant shifts.
#pragma once

#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/tuning/matvec.hpp"
#include "moraine/cuda/warp/math.cuh"
#include "moraine/format/layout.hpp"

namespace moraine::detail::cuda {

/// `codes` is aligned to 16 bytes.
template <block_format Format>
__device__ __forceinline__ float group_dot(const code_group& weights, const std::int8_t* codes, group_scale in) {
  const int4 low = reinterpret_cast<const int4*>(codes)[0], high = reinterpret_cast<const int4*>(codes)[1];
  const auto half = [&](int first, int4 x, int sum) {
    const auto word = [&](int i) { return static_cast<int>(weights.codes[first + i]); };
    return __dp4a(word(3), x.w, __dp4a(word(2), x.z, __dp4a(word(1), x.y, __dp4a(word(0), x.x, sum))));
  };
  float sum = 0;
  if constexpr (Format::halves_differ) {
    sum = weights.scale[0] * half(0, low, 0) + weights.scale[1] * half(4, high, 0);
    if constexpr (Format::has_offset) sum += weights.offset[0] * in.sums[0] + weights.offset[1] * in.sums[1];
  } else {
    sum = weights.scale[0] * half(4, high, half(0, low, 0));
    if constexpr (Format::has_offset) sum += weights.offset[0] * (in.sums[0] + in.sums[1]);
  }
  return sum * in.scale;
}

/// A token's 8-bit activations in shared memory, in pieces of 256, from some group on.
struct shared_groups {
  std::int8_t* codes;
  group_scale* scales;

  __device__ __forceinline__ shared_groups(std::byte* token, unsigned group)
      : codes(reinterpret_cast<std::int8_t*>(token + group / 8 * shared_piece_bytes + group % 8 * group_size)),
        scales(reinterpret_cast<group_scale*>(token + group / 8 * shared_piece_bytes + 256) + group % 8) {}

  /// The block starts to copy `count` groups of `in`.
  __device__ __forceinline__ static void fetch(std::byte* token, const activations& in, std::int64_t first, int count) {
    MORAINE_NO_UNROLL
    for (int g = threadIdx.x; g < count; g += blockDim.x) {
      const shared_groups to(token, g);
      ptx::start_copy(to.codes, in.codes + (first + g) * group_size);
      ptx::start_copy(to.codes + 16, in.codes + (first + g) * group_size + 16);
      ptx::start_short_copy(to.scales, in.scales + first + g);
    }
  }
};

/// A piece of the tile layout in registers.
template <block_format Format>
struct held_piece {
  static constexpr int bytes = row_bytes<Format>(layout::tiles::width), groups = layout::tiles::width / group_size;
  std::uint32_t words[bytes / 4 + 2] = {};

  template <int Offset = 0>
  __device__ __forceinline__ void read(const std::byte* tile, int row) {
    if constexpr (Offset < bytes) {
      constexpr int turn = layout::tiles::turn_bytes(bytes, Offset);
      const auto part = ptx::load_weights<turn>(tile + Offset * layout::tiles::height + row * turn);
      MORAINE_UNROLL
      for (int i = 0; i < (turn + 3) / 4; ++i) words[Offset / 4 + i] = part[i];
      read<Offset + turn>(tile, row);
    }
  }

  __device__ __forceinline__ std::uint32_t word(int index) const { return words[index]; }
};

/// A piece at any offset into shared memory. Up to 7 bytes after it are read too.
template <block_format Format>
struct shared_piece {
  static constexpr int width = piece_width(Format::weights_per_block);
  static constexpr int bytes = row_bytes<Format>(width), groups = width / group_size;
  const std::uint32_t* words;
  unsigned shift;

  __device__ __forceinline__ shared_piece(const std::byte* start, unsigned offset)
      : words(reinterpret_cast<const std::uint32_t*>(start) + offset / 4), shift(8 * offset) {}

  __device__ __forceinline__ std::uint32_t word(int index) const {
    return Format::block_bytes % 4 == 0 ? words[index] : __funnelshift_r(words[index], words[index + 1], shift);
  }
};

/// The block at `start` of a piece. Offsets must be constants by the time the compiler is done.
template <class Piece>
struct piece_block {
  static constexpr int alignment = any_alignment;
  const Piece& piece;
  int start;

  template <int Bytes>
  __device__ __forceinline__ packed_bytes<Bytes> load(int offset) const {
    const int first = (start + offset) / 4, skip = (start + offset) % 4;
    packed_bytes<Bytes> out;
    MORAINE_UNROLL
    for (int i = 0; i < (Bytes + 3) / 4; ++i) {
      const std::uint32_t low = piece.word(first + i);
      out.word[i] =
          skip + min(Bytes, 4) <= 4 ? low >> (8 * skip) : __funnelshift_r(low, piece.word(first + i + 1), 8 * skip);
    }
    if constexpr (Bytes < 4) out.word[0] &= (1U << (8 * Bytes)) - 1;
    return out;
  }
};

/// Adds the products of a piece's first `live` groups with `tokens` tokens, which lie `token_bytes` apart.
template <block_format Format, class Piece, int Most>
__device__ __forceinline__ void add_piece(float (&sums)[Most], const Piece& piece, int live, const std::uint32_t* book,
                                          shared_groups in, int tokens, int token_bytes) {
  constexpr int block_groups = Format::weights_per_block / group_size;
  MORAINE_UNROLL
  for (int g = 0; g < Piece::groups; ++g) {
    if (g >= live) break;
    const code_group weights =
        Format::unpack(piece_block<Piece>{piece, g / block_groups * Format::block_bytes}, g % block_groups, book);
    MORAINE_UNROLL
    for (int c = 0; c < Most; ++c) {
      if (c > 0 && c >= tokens) break;
      const int offset = c * token_bytes;
      const auto* scales = reinterpret_cast<group_scale*>(reinterpret_cast<std::byte*>(in.scales) + offset);
      sums[c] += group_dot<Format>(weights, in.codes + offset + g * group_size, scales[g]);
    }
  }
}

}  // namespace moraine::detail::cuda
