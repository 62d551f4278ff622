// Instantiates every kernel for one instruction set.
#pragma once

#include "moraine/cpu/delta_scan.hpp"
#include "moraine/cpu/float_product.hpp"
#include "moraine/cpu/run_attention.hpp"

namespace moraine::detail::cpu {

/// `BlockProduct<Isa, Format>::run` is the kernel for a quantized format.
template <class Isa, template <class, class> class BlockProduct>
consteval kernel_table make_kernels() {
  kernel_table table{{},          store_activations<Isa>, sigmoid<Isa>,      silu<Isa>,   activate<Isa>,
                     narrow<Isa>, delta_scan<Isa>,        score_blocks<Isa>, attend<Isa>, attend_run<Isa>};
  product_kernel* next = table.products;
  for_each_format([&]<class Format>(Format) {
    if constexpr (float_format<Format>) {
      *next++ = multiply_floats<Isa, Format>;
    } else {
      *next++ = BlockProduct<Isa, Format>::run;
    }
  });
  return table;
}

}  // namespace moraine::detail::cpu
