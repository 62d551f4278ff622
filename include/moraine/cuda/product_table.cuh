// The product kernels of one format, behind two functions. Dispatch sees only these declarations.
#pragma once

#include "moraine/cuda/block/operands.cuh"

namespace moraine::detail::cuda {

// Defined in device/matvec.cuh and device/matmul.cuh, and each instantiated in one source file for each format.

template <stored_format Format, class Epilogue>
void launch_matvec(const product& p, const Epilogue& finish, queue to);

template <stored_format Format, class Epilogue>
void launch_matmul(const product& p, const Epilogue& finish, queue to);

}  // namespace moraine::detail::cuda
