#include "moraine/cpu/patch_tiles.hpp"
#include "moraine/cpu/x86/policies.hpp"

namespace moraine::detail::cpu {

// Twelve sums, a line of three vectors and one factor fill the 16 registers.
constinit const patch_kernels avx2_patch_kernels = patch_tiles<avx2, 4>::kernels();

}  // namespace moraine::detail::cpu
