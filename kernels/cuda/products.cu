// The table that leads from a tensor's format to its kernels.
#include "moraine/cuda/backend.hpp"
#include "moraine/cuda/product_table.cuh"
#include "moraine/format/list.hpp"

namespace moraine::detail::cuda {
namespace {

const product_launchers& launchers(format_id id) {
  static const auto table =
      std::apply([]<class... Format>(Format...) { return std::array{launchers_for<Format>()...}; }, formats{});
  return table[&info_of(id) - format_table.data()];
}

}  // namespace

void backend::run(const op::linear& op) {
  launchers(op.weights.format).multiply(product::of(op), {op.out, op.weights.rows, op.bias, op.scale}, stream());
}

void backend::run(const op::expert_linear& op) {
  launchers(op.weights.format).multiply(product::of(op.work, op.weights, op.in), {op.out, op.out_stride}, stream());
}

void backend::run(const op::expert_swiglu& op) { launchers(op.gate.format).swiglu(op, stream()); }

}  // namespace moraine::detail::cuda
