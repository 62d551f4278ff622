#include "moraine/cpu/make_kernels.hpp"
#include "moraine/cpu/x86/block_product.hpp"

namespace moraine::detail::cpu {

constinit const kernel_table avx2_kernels = make_kernels<avx2, block_product>();

}  // namespace moraine::detail::cpu
