#include "moraine/cpu/patch_tiles.hpp"
#include "moraine/cpu/portable.hpp"

namespace moraine::detail::cpu {

constinit const patch_kernels portable_patch_kernels = patch_tiles<portable, 4>::kernels();

}  // namespace moraine::detail::cpu
