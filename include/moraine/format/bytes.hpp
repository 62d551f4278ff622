// How a format reads its block without knowing where the bytes lie, and arithmetic on four codes at a time.
#pragma once

#include <concepts>

#include "moraine/core/half.hpp"

namespace moraine {

/// `Bytes` bytes in little-endian words. Fewer than four are zero-extended.
template <int Bytes>
struct alignas(Bytes < 4    ? 4
               : Bytes < 16 ? Bytes
                            : 16) packed_bytes {
  std::uint32_t word[(Bytes + 3) / 4];

  MORAINE_INLINE std::uint32_t operator[](int index) const { return word[index]; }
};

/// The `alignment` of a source that can load from any offset.
inline constexpr int any_alignment = 0;

/// The bytes of one block. `load<N>(offset)` needs `offset` to be a multiple of N, and N to divide `alignment`.
template <class S>
concept byte_source = requires(const S& source) {
  { S::alignment } -> std::same_as<const int&>;
  { source.template load<2>(0) } -> std::same_as<packed_bytes<2>>;
};

namespace detail {

/// The largest power of two, up to 16, that divides `value`.
MORAINE_INLINE constexpr int alignment_of(int value) { return (value | 16) & -(value | 16); }

/// On the GPU, `address` must be aligned to the size of the load.
template <int Bytes>
MORAINE_INLINE packed_bytes<Bytes> load_bytes(const std::byte* address) {
#ifdef __CUDA_ARCH__
  if constexpr (Bytes == 1) {
    return {__ldg(reinterpret_cast<const std::uint8_t*>(address))};
  } else if constexpr (Bytes == 2) {
    return {__ldg(reinterpret_cast<const std::uint16_t*>(address))};
  } else if constexpr (Bytes == 4) {
    return {__ldg(reinterpret_cast<const std::uint32_t*>(address))};
  } else if constexpr (Bytes == 8) {
    return same_bits<packed_bytes<8>>(__ldg(reinterpret_cast<const uint2*>(address)));
  } else {
    return same_bits<packed_bytes<16>>(__ldg(reinterpret_cast<const uint4*>(address)));
  }
#else
  packed_bytes<Bytes> bytes{};
  memcpy(&bytes, address, Bytes);
  return bytes;
#endif
}

}  // namespace detail

/// A block whose bytes are adjacent, starting at a multiple of `Alignment`.
template <int Alignment>
struct adjacent_bytes {
#ifdef __CUDA_ARCH__
  static constexpr int alignment = Alignment;
#else
  static constexpr int alignment = any_alignment;
#endif
  const std::byte* start;

  template <int Bytes>
  MORAINE_INLINE packed_bytes<Bytes> load(int offset) const {
    return detail::load_bytes<Bytes>(start + offset);
  }
};

/// Element `index` of the array of `Bytes`-byte elements at byte `At` of a block, read with the widest loads allowed.
template <int At, int Bytes, byte_source Source>
MORAINE_INLINE packed_bytes<Bytes> wide_field(const Source& block, int index = 0) {
  constexpr int unit =
      detail::alignment_of(Source::alignment == any_alignment ? Bytes : Source::alignment | At | Bytes);
  packed_bytes<Bytes> result{};
  MORAINE_UNROLL
  for (int done = 0; done < Bytes; done += unit) {
    const auto part = block.template load<unit>(At + index * Bytes + done);
    MORAINE_UNROLL
    for (int i = 0; i < (unit + 3) / 4; ++i) result.word[done / 4 + i] |= part[i] << (8 * (done % 4));
  }
  return result;
}

/// The same for elements of up to four bytes, as a number.
template <int At, int Bytes, byte_source Source>
MORAINE_INLINE std::uint32_t field(const Source& block, int index = 0) {
  static_assert(Bytes <= 4);
  return wide_field<At, Bytes>(block, index)[0];
}

template <int At, byte_source Source>
MORAINE_INLINE float f16_field(const Source& block) {
  return detail::from_f16(field<At, 2>(block));
}

namespace detail {

MORAINE_INLINE constexpr std::uint32_t bits(std::uint32_t value, int first, int count) {
  return (value >> first) & ((1U << count) - 1);
}

inline constexpr std::uint32_t each_byte = 0x01010101;

/// Bits [first, first + count) of each byte.
MORAINE_INLINE constexpr std::uint32_t byte_bits(std::uint32_t bytes, int first, int count) {
  return (bytes >> first) & (((1U << count) - 1) * each_byte);
}

/// Subtracts from each byte. All are below 128, and so is `amount`.
MORAINE_INLINE constexpr std::uint32_t minus(std::uint32_t bytes, std::uint32_t amount) {
  return (bytes + (128 - amount) * each_byte) ^ (128 * each_byte);
}

/// Moves each of four bits to the bottom of its own byte.
MORAINE_INLINE constexpr std::uint32_t spread(std::uint32_t four_bits) { return (four_bits * 0x00204081) & each_byte; }

/// Nibble i of `selector` names the byte of (low, high) that becomes byte i. If the nibble's top bit is set, that
/// byte's top bit fills it. This is one instruction on the GPU.
MORAINE_INLINE std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  std::uint32_t result = 0;
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
#else
  const std::uint64_t both = std::uint64_t{high} << 32 | low;
  MORAINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t byte = (both >> (8 * bits(selector, 4 * i, 3))) & 255;
    result |= (bits(selector, 4 * i + 3, 1) != 0 ? (byte >> 7) * 255 : byte) << (8 * i);
  }
#endif
  return result;
}

MORAINE_INLINE std::uint32_t byte_of(std::uint32_t bytes, int i) { return pick_bytes(bytes, 0, 0x4440 + i); }

/// Byte i of `low`, with byte i of `high`, which is below 128, above it.
MORAINE_INLINE std::uint32_t joined_bytes(std::uint32_t low, std::uint32_t high, int i) {
  return pick_bytes(low, high, 0xcc40 + 0x11 * i);
}

/// Fills each byte with its top bit.
MORAINE_INLINE std::uint32_t top_masks(std::uint32_t bytes) { return pick_bytes(bytes, 0, 0xba98); }

/// Fills byte i with bit i of a number below 128. The product's four copies of it do not overlap.
MORAINE_INLINE std::uint32_t bit_masks(std::uint32_t seven_bits) { return top_masks(seven_bits * 0x10204080); }

/// The same for nibble i of a word.
MORAINE_INLINE std::uint32_t nibble_masks(std::uint32_t word, int i) {
  return bit_masks(byte_of(byte_bits(word, i % 2 * 4, 4), i / 2));
}

/// Negates the bytes that `masks` covers. None may be zero.
MORAINE_INLINE std::uint32_t negated(std::uint32_t bytes, std::uint32_t masks) {
  std::uint32_t result = bytes - each_byte;
#ifdef __CUDA_ARCH__
  // Left to itself, the compiler moves the NOT into the subtraction, which only the busier of two units can then do.
  asm("lop3.b32 %0, %1, %0, %2, 0x72;" : "+r"(result) : "r"(bytes), "r"(masks));
#else
  result = (bytes & ~masks) | (~result & masks);
#endif
  return result;
}

MORAINE_INLINE std::uint32_t count_bits(std::uint32_t word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}

}  // namespace detail
}  // namespace moraine
