// Instantiates every kernel for one instruction set.
#pragma once

#include "moraine/cpu/attention.hpp"
#include "moraine/cpu/delta_scan.hpp"
#include "moraine/cpu/float_product.hpp"

namespace moraine::detail::cpu {

template <class Isa>
consteval kernel_table make_kernels() {
  kernel_table table{{}, store_activations<Isa>, sigmoid<Isa>, delta_scan<Isa>, score_blocks<Isa>, attend<Isa>};
  product_kernel* next = table.products;
  for_each_format([&]<class Format>(Format) {
    if constexpr (float_format<Format>) {
      *next++ = multiply_floats<Isa, Format>;
    } else {
      *next++ = Isa::template multiply<Format>;
    }
  });
  return table;
}

}  // namespace moraine::detail::cpu
