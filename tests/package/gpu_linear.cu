#include "gpu_linear.hpp"

#include <thrust/device_vector.h>

#include "moraine/cuda/linear.cuh"
#include "moraine/format/floats.hpp"
#include "q1_0.hpp"

namespace moraine::test {

std::shared_ptr<void> copy_to_gpu(std::span<const std::byte> bytes) {
  const auto copy = std::make_shared<thrust::device_vector<std::byte>>(bytes.data(), bytes.data() + bytes.size());
  return {copy, thrust::raw_pointer_cast(copy->data())};
}

template <class Format>
void gpu_linear(const weight_matrix<Format>& weights, std::span<const float> in, std::span<std::byte> scratch,
                std::span<float> out) {
  gpu::linear(weights, in, scratch, out);
}

template void gpu_linear(const weight_matrix<format::q1_0>&, std::span<const float>, std::span<std::byte>,
                         std::span<float>);
template void gpu_linear(const weight_matrix<format::f16>&, std::span<const float>, std::span<std::byte>,
                         std::span<float>);

}  // namespace moraine::test
