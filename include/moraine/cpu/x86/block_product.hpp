// Chooses the kernel for a product with quantized weights, by its number of tokens.
#pragma once

#include "moraine/cpu/x86/codebook_product.hpp"
#include "moraine/cpu/x86/dot_product.hpp"
#include "moraine/cpu/x86/panel_product.hpp"
#include "moraine/cpu/x86/trellis_product.hpp"
#include "moraine/cpu/x86/two_bit_product.hpp"

namespace moraine::detail::cpu {

template <class Isa, block_format Format>
struct block_product {
  /// From here on a panel repays the cost of filling it (Zen 3; Q8_0 and IQ3_XXS from RAM).
  static constexpr int least_panel_tokens = 7;

  static void run(const product& job) {
    if (job.in.columns < quad * group_size) return portable_kernels.product_of(Format::id)(job);
    if (job.tokens >= least_panel_tokens || (codebook_format<Format> && job.in.columns > max_reordered_columns)) {
      return multiply_panels<Isa, Format>(job);
    }
    int first = 0;
    if constexpr (Format::id == format_id::q2_0) {
      if (two_bit_product<Isa>::suits(job.in.columns)) {
        for (; first < job.tokens; ++first) two_bit_product<Isa>::run(job, first);
      }
    }
    for (; first + 4 <= job.tokens; first += 4) run_chunk<4>(job, first);
    for (; first + 2 <= job.tokens; first += 2) run_chunk<2>(job, first);
    if (first < job.tokens) run_chunk<1>(job, first);
  }

  template <int Chunk>
  MORAINE_INLINE static void run_chunk(const product& job, int first) {
    if constexpr (codebook_format<Format>) {
      codebook_product<Isa, Format, Chunk>::run(job, first);
    } else {
      dot_product<Isa, Format, Chunk>::run(job, first);
    }
  }
};

template <class Isa, trellis_format Format>
struct block_product<Isa, Format> {
  static void run(const product& job) { trellis_product<Isa>::template run<Format>(job); }
};

}  // namespace moraine::detail::cpu
