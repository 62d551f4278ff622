// Reads stored keys and values with the widest loads, and widens their codes to F16 in registers.
#pragma once

#include "moraine/core/kv_codes.hpp"
#include "moraine/cuda/warp/math.cuh"
#include "moraine/format/bytes.hpp"

namespace moraine::detail::cuda {

/// What one thread gets with one load, when `Lanes` threads take the pieces of a vector in turn.
template <kv_element Element, int Size, int Lanes>
class kv_piece {
 public:
  static constexpr int length = std::min(128 / code_bits(Element), Size / Lanes);
  static constexpr int eights = length / 8, turns = Size / Lanes / length;
  static_assert(length % 8 == 0 && scale_span(Element) % length == 0, "a piece is whole eights under one scale");

  /// `eight` yields the values divided by this, since H can take them that far beyond F16.
  static constexpr float gain = is_quantized(Element) ? 1 / hadamard_gain : 1;

  /// The first dimension of a thread's eight number `index`, counting through all its turns.
  __device__ __forceinline__ static int dimension(int thread, int index) {
    return (index / eights * Lanes + thread) * length + index % eights * 8;
  }

  /// Where the first piece of `thread` lies in the vector that lane `owner` has found. The whole warp calls it.
  __device__ __forceinline__ static kv_vector start(kv_vector found, int owner, int thread) {
    const auto address = __shfl_sync(all_lanes, reinterpret_cast<std::uintptr_t>(found.codes), owner);
    auto* codes = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr): shuffles take numbers.
    if constexpr (is_quantized(Element)) {
      const int distance = static_cast<int>(reinterpret_cast<std::byte*>(found.scales) - found.codes);
      auto* scales = reinterpret_cast<std::uint16_t*>(codes + __shfl_sync(all_lanes, distance, owner));
      return {codes + thread * bytes, scales + thread * length / scale_span(Element)};
    } else {
      return {codes + thread * bytes, nullptr};
    }
  }

  __device__ __forceinline__ void load(kv_vector start, int turn) {
    codes_ = load_bytes<bytes>(start.codes + turn * Lanes * bytes);
    if constexpr (is_quantized(Element)) scale_ = __ldg(start.scales + turn * Lanes * length / scale_span(Element));
  }

  /// Values [8 * index, 8 * index + 8) of the piece, in F16.
  __device__ __forceinline__ packed_bytes<16> eight(int index) const {
    packed_bytes<16> pairs;
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (Element == kv_element::f16) {
        pairs.word[i] = codes_[i];
      } else if constexpr (Element == kv_element::int8) {
        pairs.word[i] = scaled(pick_bytes(codes_[2 * index + i / 2], carrier, i % 2 == 0 ? 0x5150 : 0x5352));
      } else {
        pairs.word[i] = scaled((codes_[index] >> 4 * i & 0x000f000f) | carrier);
      }
    }
    return pairs;
  }

 private:
  static constexpr int bytes = length * code_bits(Element) / 8;
  /// Twice 128 in F16, whose last digit is worth 1 / 8: with a code in its low bits, each is 128 + code / 8.
  static constexpr std::uint32_t carrier = 0x58005800;

  __device__ __forceinline__ std::uint32_t scaled(std::uint32_t carried) const {
    const auto pair = [](std::uint32_t word) {
      return __halves2half2(__ushort_as_half(word), __ushort_as_half(word >> 16));
    };
    const __half2 steps = __hsub2(pair(carried), pair(carrier + code_zero(Element) * 0x00010001));
    const __half2_raw values = __hmul2(steps, __half2half2(__ushort_as_half(scale_)));
    return same_bits<std::uint32_t>(values);
  }

  packed_bytes<bytes> codes_;
  std::uint16_t scale_;
};

}  // namespace moraine::detail::cuda
