// Comes first in each CUDA source that Clang compiles for Windows. CUDA's headers take `_WIN32` for Microsoft's
// compiler, so MinGW's headers are read with it, and then CUDA's without.
#pragma once

#undef __ELF__  // Clang defines the macros of the GPU's target too, and <iostream> would take the host for Linux.

// clang-format off
#include <__clang_cuda_math_forward_declares.h>

#define __CUDACC__
#include <climits>
#include <cmath>
#include <cstdlib>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#undef __CUDACC__

// CUDA's headers name these, which MinGW lacks. Nothing calls them.
extern "C" int __isinf(double);
extern "C" void* aligned_alloc(size_t, size_t);

#pragma push_macro("_WIN32")
#undef _WIN32
#include <__clang_cuda_runtime_wrapper.h>
#pragma pop_macro("_WIN32")
// clang-format on
