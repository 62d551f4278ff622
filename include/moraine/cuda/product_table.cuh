// The product kernels of one format, behind three functions. Dispatch sees only these declarations.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/tuning/plain.hpp"

namespace moraine::detail::cuda {

// Defined in device/matvec.cuh, matmul.cuh and rewrite.cuh, and each instantiated in one source file for each format.

template <stored_format Format, class Epilogue>
void launch_matvec(const product& p, const Epilogue& finish, queue to);

template <stored_format Format, class Epilogue>
void launch_matmul(const product& p, const Epilogue& finish, queue to);

template <stored_format Format>
void launch_rewrite(const op::rewrite& op, const turn_shape& shape, queue to);

}  // namespace moraine::detail::cuda
