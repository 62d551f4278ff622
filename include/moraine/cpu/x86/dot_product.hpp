// Quantized weights times a few tokens: each row is unpacked as it streams past, and never stored.
#pragma once

#include "moraine/cpu/prefetch.hpp"
#include "moraine/cpu/x86/unpackers.hpp"

namespace moraine::detail::cpu {

/// In each 128-bit half: the sums of neighbouring words of `a`, then of `b`. No word's magnitude passes `Largest`.
template <int Largest>
MORAINE_INLINE __m256i add_neighbours(__m256i a, __m256i b) {
  if constexpr (Largest <= 32767) {
    return _mm256_madd_epi16(_mm256_packs_epi32(a, b), _mm256_set1_epi16(1));
  } else {
    return _mm256_add_epi32(alternate_words<0>(a, b), alternate_words<1>(a, b));
  }
}

/// The integer sums of a quad's eight half groups are brought into one vector, so that one step scales them all.
template <class Isa, block_format Format, int Chunk>
class dot_product {
 public:
  /// Every row, for tokens [first, first + Chunk). A row has at least a quad.
  static void run(const product& job, int first) {
    constexpr int stretch = stretch_groups<Format>, stretch_bytes = bytes_of_groups<Format>(stretch);
    const int groups = job.in.columns / group_size, whole = groups / stretch * stretch;
    const std::int64_t stride = row_bytes<Format>(job.in.columns);
    const weight_stream stream(job.weights, job.rows * stride);
    dot_product dot;
    for (int t = 0; t < Chunk; ++t) {
      dot.codes_[t] = job.in.codes + at(job.input_row(first + t), job.in.columns);
      dot.scales_[t] = job.in.scales + at(job.input_row(first + t), groups);
    }
    for (int row = 0; row < job.rows; ++row) {
      const std::byte* blocks = job.weights + row * stride;
      for (__m256& total : dot.totals_) total = __m256{};
      for (std::int64_t g = 0; g < whole; g += stretch, blocks += stretch_bytes) {
        stream.advance<stretch_bytes>(blocks);
        const stretch_of_weights weights(blocks);
        MORAINE_UNROLL
        for (int q = 0; q < stretch / quad; ++q) dot.add_quad(weights, q, g + q * quad, 0);
      }
      if constexpr (stretch == quad) {
        // A ragged row ends with a quad that overlaps the one before.
        if (const int repeated = whole + quad - groups; repeated < quad) {
          stream.advance<stretch_bytes>(blocks);
          dot.add_quad(stretch_of_weights(blocks - bytes_of_groups<Format>(repeated)), 0, groups - quad, repeated);
        }
      }
      MORAINE_UNROLL
      for (int t = 0; t < Chunk; ++t) job.out[at(first + t, job.out_stride) + row] = Isa::sum(dot.totals_[t]);
    }
  }

 private:
  using stretch_of_weights = unpacker<Isa, Format>;

  /// Adds quad `q` of a stretch, which starts at `group` of its row, except for the first `skipped` groups.
  MORAINE_INLINE void add_quad(const stretch_of_weights& weights, int q, std::int64_t group, int skipped) {
    using codes = decltype(weights.codes(0));
    constexpr int largest = 4 * 127 * codes::largest;
    __m256i pairs[Chunk][2];
    MORAINE_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
      const codes even = weights.codes(q * quad + 2 * pair), odd = weights.codes(q * quad + 2 * pair + 1);
      MORAINE_UNROLL
      for (int t = 0; t < Chunk; ++t) {
        const std::int8_t* in = codes_[t] + (group + 2 * pair) * group_size;
        pairs[t][pair] = add_neighbours<largest>(even.template times<Isa>(load_32(in)),
                                                 odd.template times<Isa>(load_32(in + group_size)));
      }
    }
    MORAINE_UNROLL
    for (int t = 0; t < Chunk; ++t) {
      const __m256i low = repeat_16(scales_[t] + group), high = repeat_16(scales_[t] + group + 2);
      const __m256i both_sums = alternate_words<1>(low, high);
      __m256i products = add_neighbours<2 * largest>(pairs[t][0], pairs[t][1]), scales = alternate_words<0>(low, high);
      if (skipped > 0)
        scales &= _mm256_cmpgt_epi32(_mm256_setr_epi32(1, 2, 3, 4, 1, 2, 3, 4), _mm256_set1_epi32(skipped));
      if constexpr (codes::bias != 0) products = _mm256_sub_epi32(products, own_sums(both_sums, codes::bias));
      __m256 sums = weights.scales[q] * _mm256_cvtepi32_ps(products);
      if constexpr (Format::has_offset)
        sums = Isa::fma(weights.offsets[q], _mm256_cvtepi32_ps(own_sums(both_sums, 1)), sums);
      totals_[t] = Isa::fma(sums, _mm256_castsi256_ps(scales), totals_[t]);
    }
  }

  /// `factor` times the sum of the activations' codes in each lane's half group.
  MORAINE_INLINE static __m256i own_sums(__m256i both_sums, int factor) {
    return _mm256_madd_epi16(both_sums, _mm256_setr_m128i(_mm_set1_epi32(factor), _mm_set1_epi32(factor << 16)));
  }

  const std::int8_t* codes_[Chunk];
  const group_scale* scales_[Chunk];
  __m256 totals_[Chunk];
};

}  // namespace moraine::detail::cpu
