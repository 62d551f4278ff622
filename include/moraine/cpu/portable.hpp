// The instruction-set policy for CPUs without AVX2: the compiler's own vectors, and each format's `unpack`.
#pragma once

#include <cmath>

#include "moraine/core/kv_codes.hpp"
#include "moraine/cpu/kernel_table.hpp"
#include "moraine/format/decode.hpp"

namespace moraine::detail::cpu {

struct portable {
  static constexpr int lanes = 4;
  using floats = float __attribute__((vector_size(16)));
  using ints = std::int32_t __attribute__((vector_size(16)));

  MORAINE_INLINE static floats all(float value) { return floats{value, value, value, value}; }
  MORAINE_INLINE static floats fma(floats a, floats b, floats c) { return a * b + c; }
  MORAINE_INLINE static float sum(floats v) { return (v[0] + v[2]) + (v[1] + v[3]); }

  /// Lane i of the result is the sum of v[i].
  MORAINE_INLINE static floats sums(const floats (&v)[lanes]) {
    return floats{sum(v[0]), sum(v[1]), sum(v[2]), sum(v[3])};
  }

  template <float_format Format>
  MORAINE_INLINE static floats widen(const void* from) {
    const auto bytes = load_bytes<lanes * Format::block_bytes>(static_cast<const std::byte*>(from));
    return floats{Format::value(bytes, 0), Format::value(bytes, 1), Format::value(bytes, 2), Format::value(bytes, 3)};
  }

  /// Codes [first, first + lanes) of a quantized key or value.
  template <kv_element Element>
  MORAINE_INLINE static ints kv_codes(const std::byte* codes, std::size_t first) {
    const std::uint32_t word =
        load_bytes<4>(codes + first / codes_per_word(Element) * 4)[0] >> code_place(Element, first % 8);
    const auto code = [word](int i) {
      return static_cast<int>(bits(word, code_place(Element, i), code_bits(Element)));
    };
    return ints{code(0), code(1), code(2), code(3)};
  }

  MORAINE_INLINE static void narrow(floats values, std::uint16_t* out) {
    for (int i = 0; i < lanes; ++i) out[i] = to_f16(values[i]);
  }

  MORAINE_INLINE static group_scale quantize(const float* values, std::int8_t* codes) {
    float largest = 0;
    for (int i = 0; i < group_size; ++i) largest = std::abs(values[i]) > largest ? std::abs(values[i]) : largest;
    const float inverse = largest < group_scale::least_magnitude ? 0 : 127 / largest;
    group_scale group{largest / 127, {}};
    for (int i = 0; i < group_size; ++i) {
      codes[i] = static_cast<std::int8_t>(std::lrint(values[i] * inverse));
      group.sums[i / 16] += codes[i];
    }
    return group;
  }
};

template <class Isa, block_format Format>
class portable_product {
 public:
  static void run(const product& job) {
    constexpr int groups_per_block = Format::weights_per_block / group_size;
    const int groups = job.in.columns / group_size;
    for (int row = 0; row < job.rows; ++row) {
      const std::byte* blocks = job.weights + row * row_bytes<Format>(job.in.columns);
      for (int first = 0; first < job.tokens; first += chunk) {
        const int tokens = job.tokens - first < chunk ? job.tokens - first : chunk;
        float totals[chunk] = {};
        for (int g = 0; g < groups; ++g) {
          const adjacent_bytes<1> block{blocks + at(g / groups_per_block, Format::block_bytes)};
          const code_group weights = Format::unpack(block, g % groups_per_block, host_codebook<Format>());
          for (int t = 0; t < tokens; ++t) {
            const std::int64_t group = at(job.input_row(first + t), groups) + g;
            totals[t] += dot(weights, job.in.codes + group * group_size, job.in.scales[group]);
          }
        }
        for (int t = 0; t < tokens; ++t) job.out[at(first + t, job.out_stride) + row] = totals[t];
      }
    }
  }

 private:
  static constexpr int chunk = 16;

  MORAINE_INLINE static float dot(const code_group& weights, const std::int8_t* codes, const group_scale& group) {
    const auto* weight_codes = reinterpret_cast<const std::int8_t*>(weights.codes);
    float total = 0;
    for (int half = 0; half < 2; ++half) {
      int products = 0;
      for (int i = 0; i < 16; ++i) products += weight_codes[16 * half + i] * codes[16 * half + i];
      total += weights.scale[half] * products + weights.offset[half] * group.sums[half];
    }
    return group.scale * total;
  }
};

}  // namespace moraine::detail::cpu
