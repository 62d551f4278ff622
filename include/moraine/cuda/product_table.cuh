// The product kernels of one format, behind four functions. Dispatch sees only these declarations.
#pragma once

#include "moraine/cuda/block/operands.cuh"
#include "moraine/cuda/tuning/plain.hpp"

namespace moraine::detail::cuda {

// Defined in device/matvec.cuh, matmul.cuh, rewrite.cuh and widen.cuh. Each format has a source file for them.

template <stored_format Format, class Epilogue>
void launch_matvec(const product& p, const Epilogue& finish, queue to);

template <stored_format Format, class Epilogue>
void launch_matmul(const product& p, const Epilogue& finish, queue to);

template <stored_format Format>
void launch_rewrite(const op::rewrite& op, const turn_shape& shape, queue to);

template <stored_format Format>
void launch_widen(const op::widen& op, const launch_shape& shape, queue to);

}  // namespace moraine::detail::cuda
