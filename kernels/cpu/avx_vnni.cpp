#include "moraine/cpu/make_kernels.hpp"
#include "moraine/cpu/x86/block_product.hpp"

namespace moraine::detail::cpu {

constinit const kernel_table avx_vnni_kernels = make_kernels<avx_vnni, block_product>();

}  // namespace moraine::detail::cpu
