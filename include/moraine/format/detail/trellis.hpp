// What Gyro's eight types have in common. A block is an F16 scale and a ring of bits, in which each step's state is a
// window of 15. A hash of the state names the pairs of the codebook that are the step's two or four weights.
#pragma once

#include <iterator>

#include "moraine/format/detail/codebooks.hpp"
#include "moraine/format/detail/trellis_points.hpp"

namespace moraine::detail {

inline constexpr int trellis_state_bits = 15;

/// Products take the codebook as int8 multiples of this.
inline constexpr float trellis_unit = 1.0F / 32;

/// The number of a state's first or second pair.
MORAINE_INLINE constexpr std::uint32_t trellis_pair(std::uint32_t state, int which) {
  return bits(state * 0x9e3779b1, which == 0 ? 21 : 10, 11);
}

/// A template, so that only the sources that use the table work it out.
template <int Words = std::size(trellis_points) / 4>
struct trellis_book {
  static constexpr codebook_table<Words> table = [] {
    codebook_table<Words> rounded{};
    for (int i = 0; i < 4 * Words; ++i) {
      // A normal F16 number is its 11 digits times 2^(exponent - 25). Ties go towards zero, so no code is -128.
      const std::uint32_t point = trellis_points[i], shift = 20 - bits(point, 10, 5);
      const std::uint32_t code = (1024 + bits(point, 0, 10) + (1U << (shift - 1)) - 1) >> shift;
      rounded.word[i / 4] |= ((point >> 15 != 0 ? 256 - code : code) & 255) << (i % 4 * 8);
    }
    return rounded;
  }();

  /// Its two codes.
  MORAINE_INLINE static std::uint32_t pair(const std::uint32_t* book, std::uint32_t state, int which) {
#ifdef __CUDA_ARCH__
    return reinterpret_cast<const std::uint16_t*>(book)[trellis_pair(state, which)];
#else
    return load_bytes<2>(reinterpret_cast<const std::byte*>(book) + at(trellis_pair(state, which), 2))[0];
#endif
  }
};

/// `Steps` steps of `Bits` bits. Those of 8 bits run up through the bytes, and the others down through the bits.
template <format_id Id, int Steps, int Bits>
struct trellis_traits : block_traits<Id, 128, 2 + Steps * Bits / 8> {
  /// A run is eight steps, which fill whole bytes.
  static constexpr int runs = Steps / 8, step_weights = 128 / Steps;
  using codebook = trellis_book<>;

  template <byte_source Block>
  MORAINE_INLINE static void read_states(const Block& block, int run, std::uint32_t (&states)[8]) {
    std::uint64_t window = eight_bytes(block, Bits == 8 ? 8 * run : (runs - 1 - run) * Bits);
    if constexpr (Bits == 8) {
      const std::uint64_t first = pick_bytes(static_cast<std::uint32_t>(window), 0, 0x0123);
      window = first << 32 | pick_bytes(static_cast<std::uint32_t>(window >> 32), 0, 0x0123);
    }
    MORAINE_UNROLL
    for (int t = 0; t < 8; ++t)
      states[t] = bits(static_cast<std::uint32_t>(window >> ((7 - t) * Bits)), 0, trellis_state_bits);
    if constexpr (Bits == 8) states[0] |= bits(field<2, 1>(block, (8 * run + ring - 1) % ring), 0, 7) << 8;
  }

  template <byte_source Block>
  MORAINE_INLINE static code_group unpack(const Block& block, int g, const std::uint32_t* book) {
    constexpr int group_runs = runs / 4, step_pairs = step_weights / 2;
    auto out = scaled_group(f16_field<0>(block) * trellis_unit);
    MORAINE_UNROLL
    for (int run = 0; run < group_runs; ++run) {
      std::uint32_t states[8];
      read_states(block, g * group_runs + run, states);
      const auto pair = [&](int i) { return codebook::pair(book, states[i / step_pairs], i % step_pairs); };
      MORAINE_UNROLL
      for (int i = 0; i < 8 / group_runs; ++i) out.codes[4 * run + i] = pair(2 * i) + (pair(2 * i + 1) << 16);
    }
    return out;
  }

  /// A block's weights by the codebook as it is, which `unpack` rounds.
  static void decode_block(const std::byte* start, float* out) {
    const adjacent_bytes<1> block{start};
    const float scale = f16_field<0>(block);
    for (int run = 0; run < runs; ++run) {
      std::uint32_t states[8];
      read_states(block, run, states);
      for (int i = 0; i < 8 * step_weights; ++i)
        *out++ =
            scale * from_f16(trellis_points[2 * trellis_pair(states[i / step_weights], i % step_weights / 2) + i % 2]);
    }
  }

 private:
  static constexpr int ring = Steps * Bits / 8;

  /// Of the ring, from byte `first` on, which is a multiple of `Bits`.
  template <byte_source Block>
  MORAINE_INLINE static std::uint64_t eight_bytes(const Block& block, int first) {
    if constexpr (Block::alignment == any_alignment) {
      const auto from = [&](int start) { return same_bits<std::uint64_t>(block.template load<8>(2 + start)); };
      const int left = ring - first;
      return left >= 8 ? from(first) : from(ring - 8) >> (64 - 8 * left) | from(0) << (8 * left);
    } else {
      const auto two = [&](int i) -> std::uint64_t {
        const int index = static_cast<unsigned>(first) / 2 + i;
        return field<2, 2>(block, 2 * i + 2 <= Bits || index < ring / 2 ? index : index - ring / 2);
      };
      const std::uint64_t even = two(0) | two(1) << 16 | two(2) << 32 | two(3) << 48;
      if constexpr (Bits % 2 == 0) {
        return even;
      } else {
        return first % 2 == 0 ? even : even >> 8 | two(4) << 56;
      }
    }
  }
};

template <class Format>
concept trellis_format = block_format<Format> && is_trellis(Format::id);

}  // namespace moraine::detail
