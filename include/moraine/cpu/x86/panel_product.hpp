// Quantized weights times many tokens. Rows are unpacked once into a panel on the stack, in which each lane of a
// vector is a row. No sum then crosses lanes, and a group is scaled once for eight rows.
#pragma once

#include <bit>

#include "moraine/cpu/x86/unpackers.hpp"

namespace moraine::detail::cpu {

/// The groups of a row that a panel holds. With `panel_rows`, that is half of the smallest level-1 cache.
inline constexpr int panel_groups = 32;

struct alignas(32) unpacked_row {
  std::int8_t codes[panel_groups][group_size];
  float scales[2][panel_groups], offsets[2][panel_groups];  // (half, group)
};

/// Unpacks at least a quad of groups, and asks for as many bytes at `upcoming`.
template <class Isa, block_format Format>
void unpack_row(const std::byte* blocks, int groups, const std::byte* upcoming, unpacked_row& out) {
  constexpr int stretch = stretch_groups<Format>;
  for (int next = 0; next < groups; next += stretch) {
    const int first = least(next, groups - stretch);
    const std::int64_t start = bytes_of_groups<Format>(first);
    for (int line = 0; line < bytes_of_groups<Format>(stretch); line += 64)
      __builtin_prefetch(upcoming + start + line, 0, 2);
    const unpacker<Isa, Format> weights(blocks + start);
    MORAINE_UNROLL
    for (int g = 0; g < stretch; ++g) store(out.codes[first + g], weights.codes(g).template as_signed<Isa>());
    MORAINE_UNROLL
    for (int q = 0; q < stretch / quad; ++q) {
      const int g = first + q * quad;
      _mm256_storeu2_m128(out.scales[1] + g, out.scales[0] + g, weights.scales[q]);
      if constexpr (Format::has_offset) _mm256_storeu2_m128(out.offsets[1] + g, out.offsets[0] + g, weights.offsets[q]);
    }
  }
}

/// Word r of out[i] becomes word i of the 32 bytes at `from + r * stride`.
MORAINE_INLINE void transpose_words(const void* from, std::int64_t stride, __m256i (&out)[8]) {
  MORAINE_UNROLL
  for (std::int64_t half = 0; half < 2; ++half) {
    __m256i rows[4];
    MORAINE_UNROLL
    for (int r = 0; r < 4; ++r) {
      const char* row = static_cast<const char*>(from) + r * stride + 16 * half;
      rows[r] = _mm256_blend_epi32(repeat_16(row), repeat_16(row + 4 * stride), 0xf0);
    }
    transpose_halves(rows, out + 4 * half);
  }
}

/// Formats differ only in this and in their `unpack_row`.
struct panel_form {
  int parts = 1;  ///< Of a group, each with its own scale: 1 or 2.
  bool has_offset = false;
  int lowest = -128, highest = 127;  ///< Of the codes.
};

template <class Isa, panel_form Form>
class panel_product {
 public:
  struct source {
    decltype(&unpack_row<Isa, format::q8_0>) unpack;
    std::int64_t row_bytes, octet_bytes;  // Of a row, and of eight groups.
  };

  static void run(const product& job, const source& format) {
    const int groups = job.in.columns / group_size;
    panel_product panel;
    for (int first = 0; first < job.tokens; first += max_tokens) {
      const int tokens = least(max_tokens, job.tokens - first);
      for (int row = 0; row < job.rows; row += panel_rows) {
        const int rows = least(panel_rows, job.rows - row);
        memset(panel.totals_, 0, tokens * sizeof panel.totals_[0]);
        for (int group = 0, count = 0; group < groups; group += count) {
          const int left = groups - group;  // The last panel must get a quad.
          count = left <= panel_groups ? left : least(panel_groups, (left - quad) / 8 * 8);
          panel.fill(format, job.weights + row * format.row_bytes + group / 8 * format.octet_bytes, job.rows - row,
                     count);
          int t = 0;
          for (; t + chunk <= tokens; t += chunk) panel.multiply<chunk>(job, first, t, group, count);
          for (; t < tokens; ++t) panel.multiply<1>(job, first, t, group, count);
        }
        for (int t = 0; t < tokens; ++t) {
          float* out = job.out + at(first + t, job.out_stride) + row;
          if (rows == panel_rows) {
            memcpy(out, panel.totals_[t], sizeof panel.totals_[t]);
          } else {
            memcpy(out, panel.totals_[t], rows * sizeof(float));
          }
        }
      }
    }
  }

 private:
  static constexpr int max_tokens = 128, vectors = panel_rows / 8, steps = 8 / Form.parts, chunk = 4;

  /// Where they all make valid weights, the panel holds codes less the lowest. Elsewhere signs move to the activations.
  static constexpr int spread = Form.highest - Form.lowest;
  static constexpr bool is_unsigned = spread <= Isa::max_weight;
  static constexpr int bias = is_unsigned ? -Form.lowest : 0;

  /// So many steps add up in 16 bits, which saves widening each.
  static constexpr int narrow_steps = least<int>(steps, std::bit_floor(greatest(1U, 32767U / (2 * 127 * spread))));

  struct group_of_rows {
    __m256i codes[8][vectors];  // Four columns apiece.
    __m256 scales[Form.parts][vectors], offsets[Form.parts][vectors];
  };

  /// `rows` is how many the job has left. Where that is too few, the last one repeats.
  void fill(const source& format, const std::byte* blocks, int rows, int groups) {
    for (int v = 0; v < vectors; ++v) {
      unpacked_row unpacked[8];
      for (int r = 0; r < 8; ++r) {
        const int row = least(8 * v + r, rows - 1), upcoming = least(row + panel_rows, rows - 1);
        format.unpack(blocks + row * format.row_bytes, groups, blocks + upcoming * format.row_bytes, unpacked[r]);
      }
      __m256i columns[8];
      for (int g = 0; g < groups; ++g) {
        transpose_words(unpacked[0].codes[g], sizeof(unpacked_row), columns);
        MORAINE_UNROLL
        for (int i = 0; i < 8; ++i)
          groups_[g].codes[i][v] = _mm256_add_epi8(columns[i], _mm256_set1_epi8(static_cast<char>(bias)));
      }
      for (int part = 0; part < Form.parts; ++part) {
        for (int g = 0; g < groups; g += 8) {
          transpose_words(unpacked[0].scales[part] + g, sizeof(unpacked_row), columns);
          for (int i = 0; i < 8; ++i) groups_[g + i].scales[part][v] = _mm256_castsi256_ps(columns[i]);
          if constexpr (Form.has_offset) {
            transpose_words(unpacked[0].offsets[part] + g, sizeof(unpacked_row), columns);
            for (int i = 0; i < 8; ++i) groups_[g + i].offsets[part][v] = _mm256_castsi256_ps(columns[i]);
          }
        }
      }
    }
  }

  /// `factor` times the sum of the codes in one part of a group, in every lane.
  MORAINE_INLINE static __m256i sum_of_codes(const group_scale& group, int part, std::int16_t factor) {
    const std::uint32_t halves = Form.parts == 1 ? 0x10001 : 1U << (16 * part);
    return _mm256_madd_epi16(repeat_4(group.sums), _mm256_set1_epi32(halves * static_cast<std::uint16_t>(factor)));
  }

  /// Adds the products of `narrow_steps` steps from `first` on.
  template <int Chunk>
  MORAINE_INLINE static void add_steps(const group_of_rows& weights, const std::int8_t* const (&codes)[Chunk],
                                       std::int64_t group, std::int64_t first, __m256i (&sums)[Chunk][vectors]) {
    __m256i pairs[Chunk][vectors];
    MORAINE_UNROLL
    for (int step = 0; step < narrow_steps; ++step) {
      MORAINE_UNROLL
      for (int t = 0; t < Chunk; ++t) {
        const __m256i in = repeat_4(codes[t] + group * group_size + 4 * (first + step));
        MORAINE_UNROLL
        for (int v = 0; v < vectors; ++v) {
          const __m256i own = weights.codes[first + step][v];
          __m256i& sum = narrow_steps > 1 ? pairs[t][v] : sums[t][v];
          if constexpr (narrow_steps > 1) {
            sum = _mm256_add_epi16(step == 0 ? __m256i{} : sum, _mm256_maddubs_epi16(own, in));
          } else if constexpr (is_unsigned) {
            sum = Isa::add_products(sum, own, in);
          } else {
            sum = Isa::add_products(sum, _mm256_abs_epi8(own), _mm256_sign_epi8(in, own));
          }
          asm("" : "+x"(sum));  // Or else the compiler reorders the additions and runs out of registers.
        }
      }
    }
    MORAINE_UNROLL
    for (int t = 0; t < Chunk && narrow_steps > 1; ++t) {
      MORAINE_UNROLL
      for (int v = 0; v < vectors; ++v)
        sums[t][v] = _mm256_add_epi32(sums[t][v], _mm256_madd_epi16(pairs[t][v], _mm256_set1_epi16(1)));
    }
  }

  /// Adds the panel, which starts at `first_group` of its rows, to the totals from `token` on.
  template <int Chunk>
  void multiply(const product& job, int first, int token, int first_group, int groups) {
    const std::int8_t* codes[Chunk];
    const group_scale* scales[Chunk];
    for (int t = 0; t < Chunk; ++t) {
      const std::int64_t group = at(job.input_row(first + token + t), job.in.columns / group_size) + first_group;
      codes[t] = job.in.codes + group * group_size;
      scales[t] = job.in.scales + group;
    }
    for (std::int64_t g = 0; g < groups; ++g) {
      const group_of_rows& weights = groups_[g];
      MORAINE_UNROLL
      for (int part = 0; part < Form.parts; ++part) {
        __m256i sums[Chunk][vectors];
        MORAINE_UNROLL
        for (int t = 0; t < Chunk; ++t) {
          for (__m256i& sum : sums[t]) sum = bias != 0 ? sum_of_codes(scales[t][g], part, -bias) : __m256i{};
        }
        MORAINE_UNROLL
        for (int step = 0; step < steps; step += narrow_steps) add_steps(weights, codes, g, part * steps + step, sums);
        MORAINE_UNROLL
        for (int t = 0; t < Chunk; ++t) {
          MORAINE_UNROLL
          for (int v = 0; v < vectors; ++v) {
            __m256 sum = weights.scales[part][v] * _mm256_cvtepi32_ps(sums[t][v]);
            if constexpr (Form.has_offset) {
              sum = Isa::fma(weights.offsets[part][v], _mm256_cvtepi32_ps(sum_of_codes(scales[t][g], part, 1)), sum);
            }
            totals_[token + t][v] = Isa::fma(sum, Isa::all(scales[t][g].scale), totals_[token + t][v]);
          }
        }
      }
    }
  }

  group_of_rows groups_[panel_groups];
  __m256 totals_[max_tokens][vectors];
};

template <class Isa, block_format Format>
void multiply_panels(const product& job) {
  using codes = decltype(unpacker<Isa, Format>(nullptr).codes(0));
  constexpr panel_form any{Format::halves_differ ? 2 : 1, Format::has_offset};
  // With VNNI, small codes save nothing.
  constexpr panel_form form =
      Isa::max_weight == 255 ? any : panel_form{any.parts, any.has_offset, codes::lowest, codes::highest};
  panel_product<Isa, form>::run(
      job, {unpack_row<Isa, Format>, row_bytes<Format>(job.in.columns), bytes_of_groups<Format>(8)});
}

}  // namespace moraine::detail::cpu
