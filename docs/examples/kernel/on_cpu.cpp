// Unpacks Q4_0 weights, multiplies, adds a bias and applies ReLU, in one pass.
#include <moraine/cpu/linear.hpp>

#include "problem.hpp"

int main() try {
  problem p;
  const moraine::weight_matrix<problem::format> weights(p.weights, problem::rows, problem::columns);
  moraine::cpu::linear(weights, p.in, [&](int token, int row, float value) {
    p.out[token * problem::rows + row] = std::max(value + p.bias[row], 0.0F);
  });
  return p.check();
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
