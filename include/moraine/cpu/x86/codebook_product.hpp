// IQ2 and IQ3 weights times a few tokens. Putting their magnitudes and signs in order costs more than the product, so
// the activations are reordered instead, once for all rows.
//
// A vector has 16 bits for each 8 weights of a quad (an octet), and a quad takes four steps, each for two weights of
// every octet. So a lookup is one insertion, a step's signs are one shift away, and no sum crosses lanes.
#pragma once

#include "moraine/cpu/prefetch.hpp"
#include "moraine/cpu/x86/codebook_unpackers.hpp"
#include "moraine/cpu/x86/plain_unpackers.hpp"

namespace moraine::detail::cpu {

inline constexpr int max_reordered_columns = 16384;

/// The weight of an octet that each step has in the low byte. The high byte has the one two further on.
inline constexpr int low_weights[4] = {5, 4, 1, 0};

/// A codebook with 16 bits to an entry: for each magnitude, its place among `levels`.
template <codebook_format Format>
struct compact_book {
  using magnitudes = codebook_block<Format>::magnitudes;
  static constexpr int length = codebook_block<Format>::run_length, bits = 16 / length;
  static constexpr int size = sizeof magnitudes::table / length;

  std::uint16_t entries[size + 1]{};  ///< One spare, as a load may take two.
  std::uint8_t levels[2][16]{};       ///< By nibble. With 2 bits to a place, for its lower and its upper one.

  consteval compact_book() {
    const auto magnitude = [](int i) { return magnitudes::table.word[i / 4] >> (i % 4 * 8) & 255; };
    int places[256]{}, count = 0;
    for (int i = 0; i < size * length; ++i) places[magnitude(i)] = 1;
    for (int level = 0; level < 256; ++level) {
      if (!places[level]) continue;
      for (int nibble = 0; nibble < 16; ++nibble) {
        if (nibble % (1 << bits) == count) levels[0][nibble] = level;
        if (nibble >> bits == count) levels[1][nibble] = level;
      }
      places[level] = count++;
    }
    for (int i = 0; i < size * length; ++i) {
      const int weight = i % length, shift = weight / 2 % 2 * 8 + weight % 2 * 4 + weight / 4 * 2;
      entries[i / length] |= places[magnitude(i)] << shift;
    }
  }
};

template <codebook_format Format>
inline constexpr compact_book<Format> compact_book_of;

template <class Isa, codebook_format Format, int Chunk>
class codebook_product {
 public:
  /// Every row, for tokens [first, first + Chunk).
  static void run(const product& job, int first) {
    const int quads = job.in.columns / quad_size;
    reordered_quad in[max_reordered_columns / quad_size][Chunk];
    for (int t = 0; t < Chunk; ++t) {
      for (int q = 0; q < quads; ++q) {
        const std::int64_t group = (at(job.input_row(first + t), quads) + q) * quad;
        in[q][t] = reorder(job.in.codes + group * group_size, job.in.scales + group);
      }
    }
    const std::byte* next = job.weights;
    const weight_stream stream(next, job.rows * row_bytes<Format>(job.in.columns));
    for (int row = 0; row < job.rows; ++row) {
      // In one loop, the chain from an index to its product would be too long for the CPU to overlap two blocks.
      codebook_block<Format> blocks[max_reordered_columns / Format::weights_per_block];
      for (int b = 0; b < quads / 2; ++b, next += Format::block_bytes) {
        stream.advance<Format::block_bytes>(next);
        blocks[b].unpack(next);
      }
      __m256 totals[Chunk]{};
      for (int b = 0; b < quads / 2; ++b) {
        MORAINE_UNROLL
        for (int q = 0; q < 2; ++q) add_quad(blocks[b], q, in[2 * b + q], totals);
      }
      MORAINE_UNROLL
      for (int t = 0; t < Chunk; ++t) job.out[at(first + t, job.out_stride) + row] = Isa::sum(totals[t]);
    }
  }

 private:
  static constexpr int quad_size = quad * group_size, largest = largest_magnitude<Format>();
  static constexpr auto& book = compact_book_of<Format>;

  /// Words are in the order of `quad_values`.
  struct reordered_quad {
    __m256i codes[4];  // By step.
    __m256 scales;
  };

  MORAINE_INLINE static reordered_quad reorder(const std::int8_t* codes, const group_scale* scales) {
    constexpr auto step = [](int i) { return low_weights[i] * 0x01010101 + 0x0a080200; };
    constexpr int order[] = {step(0), step(1), step(2), step(3)};
    __m256i groups[quad];
    MORAINE_UNROLL
    for (int g = 0; g < quad; ++g) {
      groups[g] = _mm256_shuffle_epi8(load_32(codes + at(g, group_size)),
                                      _mm256_setr_epi32(order[0], order[1], order[2], order[3],  //
                                                        order[0], order[1], order[2], order[3]));
    }
    reordered_quad out;
    transpose_halves(groups, out.codes);
    out.scales = _mm256_castsi256_ps(alternate_words<0>(repeat_16(scales), repeat_16(scales + 2)));
    return out;
  }

  /// The entry of each octet. Where it has two, `lower` gets the first and `upper` the second.
  MORAINE_INLINE static void look_up(const codebook_block<Format>& weights, int q, __m256i& lower, __m256i& upper) {
    constexpr int parts = 8 / book.length;
    using shorts = std::uint16_t __attribute__((vector_size(16)));
    shorts halves[parts][2];
    MORAINE_UNROLL
    for (int g = 0; g < quad; ++g) {
      MORAINE_UNROLL
      for (int run = 0; run < 4 * parts; ++run) {
        const std::uint16_t* entry = book.entries + weights.index(q * quad + g, run);
        shorts& half = halves[run % parts][run / parts / 2];
        if (const int lane = 2 * g + run / parts % 2; lane > 0) {
          half[lane] = *entry;
        } else {
          half = same_bits<shorts>(_mm_cvtsi32_si128(read<std::int32_t>(entry)));
        }
        asm volatile("" : "+x"(half));  // Keeps each lookup near its index, so that no register is spilled.
      }
    }
    lower = _mm256_setr_m128i(same_bits<__m128i>(halves[0][0]), same_bits<__m128i>(halves[0][1]));
    upper = _mm256_setr_m128i(same_bits<__m128i>(halves[parts - 1][0]), same_bits<__m128i>(halves[parts - 1][1]));
  }

  MORAINE_INLINE static void add_quad(const codebook_block<Format>& weights, int q, const reordered_quad (&in)[Chunk],
                                      __m256 (&totals)[Chunk]) {
    __m256i lower, upper;
    look_up(weights, q, lower, upper);
    // A shift by 7 less the high byte's weight brings both signs to the top, and the 1 keeps the bytes from being 0.
    const __m256i high =
        _mm256_shuffle_epi8(repeat_16(weights.signs() + at(q, 16)),
                            _mm256_setr_epi8(-1, 0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13,  //
                                             -1, 2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15));
    const __m256i signs = high | _mm256_srli_epi16(high, 6) | _mm256_set1_epi8(1);
    __m256i magnitudes[4], step_signs[4];
    MORAINE_UNROLL
    for (int step = 0; step < 4; ++step) {
      const int weight = low_weights[step];
      const __m256i nibbles = byte_field(weight < 4 ? lower : upper, weight % 2 * 4, 4);
      magnitudes[step] = _mm256_shuffle_epi8(repeat_16(book.levels[book.length == 8 && weight >= 4]), nibbles);
      step_signs[step] = step % 2 ? _mm256_add_epi16(step_signs[step - 1], step_signs[step - 1])
                                  : _mm256_slli_epi16(signs, 5 - weight);
    }
    MORAINE_UNROLL
    for (int t = 0; t < Chunk; ++t) {
      __m256i pairs[4];
      MORAINE_UNROLL
      for (int step = 0; step < 4; ++step)
        pairs[step] = _mm256_maddubs_epi16(magnitudes[step], _mm256_sign_epi8(in[t].codes[step], step_signs[step]));
      static_assert(4 * 127 * largest <= 32767);
      const __m256i first = _mm256_add_epi16(pairs[0], pairs[1]), second = _mm256_add_epi16(pairs[2], pairs[3]);
      const __m256i ones = _mm256_set1_epi16(1);
      const __m256i sums = 8 * 127 * largest <= 32767
                               ? _mm256_madd_epi16(_mm256_add_epi16(first, second), ones)
                               : _mm256_add_epi32(_mm256_madd_epi16(first, ones), _mm256_madd_epi16(second, ones));
      totals[t] = Isa::fma(weights.scales[q] * _mm256_cvtepi32_ps(sums), in[t].scales, totals[t]);
    }
  }
};

}  // namespace moraine::detail::cpu
