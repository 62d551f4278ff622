// Q2_0 times a few tokens. A byte holds four neighbouring codes, and putting those in order costs more than the
// product itself. So the activations are reordered instead, once for all rows.
#pragma once

#include "moraine/cpu/prefetch.hpp"
#include "moraine/cpu/x86/plain_unpackers.hpp"

namespace moraine::detail::cpu {

template <class Isa>
class two_bit_product {
 public:
  MORAINE_INLINE static bool suits(int columns) { return columns % quad_size == 0 && columns <= max_quads * quad_size; }

  /// Every row, for one token.
  static void run(const product& job, int token) {
    const int quads = job.in.columns / quad_size;
    const std::int64_t first_group = at(job.input_row(token), quads) * quad;
    reordered_quad in[max_quads];
    for (int q = 0; q < quads; ++q) {
      const std::int64_t group = first_group + at(q, quad);
      in[q] = reorder(job.in.codes + group * group_size, job.in.scales + group);
    }
    const std::byte* blocks = job.weights;
    const weight_stream stream(blocks, at(job.rows, quads) * 2 * block_bytes);
    for (int row = 0; row < job.rows; ++row) {
      __m256 total{};
      for (int q = 0; q < quads; ++q, blocks += at(2, block_bytes)) {
        stream.advance<2 * block_bytes>(blocks);
        total = add_quad(blocks, in[q], total);
      }
      job.out[at(token, job.out_stride) + row] = Isa::sum(total);
    }
  }

 private:
  static constexpr int quad_size = quad * group_size, max_quads = 32, block_bytes = format::q2_0::block_bytes;

  /// Word h of each vector belongs to half group h.
  struct reordered_quad {
    __m256i codes[4];  // Byte b of vector i is code 4b + i.
    __m256i sums;
    __m256 scales;
  };

  MORAINE_INLINE static reordered_quad reorder(const std::int8_t* codes, const group_scale* scales) {
    constexpr std::int64_t low = 0x0d0905010c080400, high = 0x0f0b07030e0a0602;
    __m256i groups[4];
    for (int g = 0; g < quad; ++g) {
      groups[g] = _mm256_shuffle_epi8(load_32(codes + at(g, group_size)), _mm256_setr_epi64x(low, high, low, high));
    }
    reordered_quad out;
    transpose_halves(groups, out.codes);
    for (__m256i& words : out.codes)
      words = _mm256_permutevar8x32_epi32(words, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    const __m256i both = load_32(scales);
    out.sums = _mm256_madd_epi16(_mm256_shuffle_epi32(both, 0xf5), _mm256_set1_epi64x(0x0001000000000001));
    out.scales = _mm256_moveldup_ps(_mm256_castsi256_ps(both));
    return out;
  }

  MORAINE_INLINE static __m256 add_quad(const std::byte* blocks, const reordered_quad& in, __m256 total) {
    const __m256i bytes = _mm256_blend_epi32(repeat_16(blocks + 2), repeat_16(blocks + block_bytes + 2), 0xf0);
    __m256i pairs{};  // At most 8 * 3 * 127 each.
    MORAINE_UNROLL
    for (int i = 0; i < 4; ++i)
      pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(byte_field(bytes, 2 * i, 2), in.codes[i]));
    const __m256i products = _mm256_sub_epi32(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)), in.sums);
    const __m128i scales = _mm_blend_epi32(_mm_set1_epi16(read<std::int16_t>(blocks)),
                                           _mm_set1_epi16(read<std::int16_t>(blocks + block_bytes)), 12);
    return Isa::fma(_mm256_cvtph_ps(scales) * _mm256_cvtepi32_ps(products), in.scales, total);
  }
};

}  // namespace moraine::detail::cpu
