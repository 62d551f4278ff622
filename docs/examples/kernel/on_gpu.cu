// Unpacks Q4_0 weights, multiplies, adds a bias and applies ReLU, in one kernel.
#include <moraine/cuda/linear.cuh>

#include "problem.hpp"

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// The copy lasts as long as the program.
template <class T>
std::span<T> upload(const std::vector<T>& values) {
  T* copy = nullptr;
  check(cudaMalloc(&copy, values.size() * sizeof(T)));
  check(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return {copy, values.size()};
}

int main() try {
  if (int cards = 0; cudaGetDeviceCount(&cards) != cudaSuccess || cards == 0) {
    std::puts("skipped: no GPU");
    return 77;
  }
  problem p;
  const moraine::weight_matrix<problem::format> weights(upload(p.weights), problem::rows, problem::columns);
  const auto scratch = upload(std::vector<std::byte>(moraine::gpu::scratch_bytes(weights, problem::tokens)));
  const float* bias = upload(p.bias).data();
  float* out = upload(p.out).data();

  moraine::gpu::linear(weights, upload(p.in), scratch, [=] __device__(int token, int row, float value) {
    out[token * problem::rows + row] = fmaxf(value + bias[row], 0);
  });

  check(cudaMemcpy(p.out.data(), out, p.out.size() * sizeof(float), cudaMemcpyDeviceToHost));
  return p.check();
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
