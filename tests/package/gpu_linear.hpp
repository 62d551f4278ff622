// cuda/linear.cuh for a test that nvcc does not compile.
#pragma once

#include <memory>

#include "moraine/format/weight_matrix.hpp"

namespace moraine::test {

std::shared_ptr<void> copy_to_gpu(std::span<const std::byte> bytes);

/// `gpu::linear` on the default stream. Defined for Q1_0 and F16. A concept would get another name in the build for
/// Windows, whose two halves follow different rules.
template <class Format>
void gpu_linear(const weight_matrix<Format>& weights, std::span<const float> in, std::span<std::byte> scratch,
                std::span<float> out);

}  // namespace moraine::test
