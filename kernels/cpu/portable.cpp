#include "moraine/cpu/portable.hpp"

#include "moraine/cpu/make_kernels.hpp"

namespace moraine::detail::cpu {

constinit const kernel_table portable_kernels = make_kernels<portable, portable_product>();

}  // namespace moraine::detail::cpu
