// Trellis codes times any number of tokens. Looking their weights up takes far longer than the product, so a part of a
// row is unpacked to the stack, and all types share what follows.
#pragma once

#include "moraine/cpu/x86/panel_product.hpp"

namespace moraine::detail::cpu {

/// The four codes of each state, in 128 KiB. On Zen 5 one scalar load from it gives 16 billion weights a second; a
/// gather gave 10, and hashing the states for the codebook itself 6 to 10.
template <class Isa>
struct trellis_states {
  alignas(64) std::uint32_t codes[1 << trellis_state_bits];

  static const trellis_states& get() {
    static const trellis_states table;
    return table;
  }

 private:
  trellis_states() {
    using book = trellis_book<>;
    for (std::uint32_t state = 0; state < 1 << trellis_state_bits; ++state)
      codes[state] = book::pair(book::table.word, state, 0) | book::pair(book::table.word, state, 1) << 16;
  }
};

/// In place of `unpack_row`.
template <class Isa, trellis_format Format>
void unpack_trellis(const std::byte* blocks, int groups, const std::byte* upcoming, unpacked_row& out) {
  using step_codes = std::conditional_t<Format::step_weights == 4, std::uint32_t, std::uint16_t>;
  const std::uint32_t* codes = trellis_states<Isa>::get().codes;
  for (int g = 0; g < groups; g += quad, blocks += Format::block_bytes, upcoming += Format::block_bytes) {
    __builtin_prefetch(upcoming, 0, 2);
    store(out.scales[0] + g, _mm256_castps256_ps128(repeat_f16(blocks)) * trellis_unit);
    // Stores are cheaper than the insertions into a vector that the compiler would prefer.
    using stored __attribute__((may_alias)) = step_codes;
    volatile stored* to = reinterpret_cast<stored*>(out.codes[g]);
    MORAINE_UNROLL
    for (int run = 0; run < Format::runs; ++run) {
      std::uint32_t states[8];
      Format::read_states(adjacent_bytes<1>{blocks}, run, states);
      MORAINE_UNROLL
      for (int t = 0; t < 8; ++t) to[8 * run + t] = static_cast<step_codes>(codes[states[t]]);
    }
  }
}

template <class Isa>
class trellis_product {
 public:
  template <trellis_format Format>
  MORAINE_INLINE static void run(const product& job) {
    const source format{unpack_trellis<Isa, Format>, row_bytes<Format>(job.in.columns), bytes_of_groups<Format>(8)};
    job.tokens > most_tokens ? panel::run(job, format) : run_few(job, format);
  }

 private:
  using panel = panel_product<Isa, panel_form{}>;
  using source = typename panel::source;

  static constexpr int most_tokens = 6;
  static constexpr int rows_ahead = 4;  // About 2 KiB.

  static void run_few(const product& job, const source& format) {
    const int groups = job.in.columns / group_size;
    unpacked_row part;
    for (int row = 0; row < job.rows; ++row) {
      const std::byte* blocks = job.weights + row * format.row_bytes;
      const std::int64_t ahead = least(rows_ahead, job.rows - 1 - row) * format.row_bytes;
      __m256 totals[most_tokens];
      for (int first = 0; first < groups; first += panel_groups) {
        const int count = least(panel_groups, groups - first);
        const std::byte* start = blocks + first / 8 * format.octet_bytes;
        format.unpack(start, count, start + ahead, part);
        for (int t = 0; t < job.tokens; ++t) {
          const std::int64_t group = at(job.input_row(t), groups) + first;
          totals[t] = add(first == 0 ? __m256{} : totals[t], part, count, job.in.codes + group * group_size,
                          job.in.scales + group);
        }
      }
      for (int t = 0; t < job.tokens; ++t) job.out[at(t, job.out_stride) + row] = Isa::sum(totals[t]);
    }
  }

  MORAINE_INLINE static __m256 add(__m256 total, const unpacked_row& part, int groups, const std::int8_t* codes,
                                   const group_scale* scales) {
    for (int first = 0; first < groups; first += quad) {
      __m256 block{};
      MORAINE_UNROLL
      for (int i = 0; i < quad; ++i) {
        const int g = first + i;
        const __m256i sums = signed_codes<>{load_32(part.codes[g])}.times<Isa>(load_32(codes + at(g, group_size)));
        block = Isa::fma(_mm256_cvtepi32_ps(sums), Isa::all(scales[g].scale), block);
      }
      total = Isa::fma(block, Isa::all(part.scales[0][first]), total);
    }
    return total;
  }
};

}  // namespace moraine::detail::cpu
