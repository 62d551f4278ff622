// Unpacks Q4_0 weights, multiplies, adds a bias and applies ReLU, in one kernel.
#include <thrust/device_vector.h>

#include <moraine/cuda/linear.cuh>

#include "problem.hpp"

template <class T>
std::span<T> span_of(thrust::device_vector<T>& buffer) {
  return {thrust::raw_pointer_cast(buffer.data()), buffer.size()};
}

int main() try {
  if (int cards = 0; cudaGetDeviceCount(&cards) != cudaSuccess || cards == 0) {
    std::puts("skipped: no GPU");
    return 77;
  }
  problem p;
  thrust::device_vector<std::byte> blocks = p.weights;
  thrust::device_vector<float> in = p.in, biases = p.bias, results = p.out;
  const moraine::weight_matrix<problem::format> weights(span_of(blocks), problem::rows, problem::columns);
  thrust::device_vector<std::byte> scratch(moraine::gpu::scratch_bytes(weights, problem::tokens));
  const float* bias = span_of(biases).data();
  float* out = span_of(results).data();

  moraine::gpu::linear(weights, span_of(in), span_of(scratch), [=] __device__(int token, int row, float value) {
    out[token * problem::rows + row] = fmaxf(value + bias[row], 0);
  });

  thrust::copy(results.begin(), results.end(), p.out.begin());
  return p.check();
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
