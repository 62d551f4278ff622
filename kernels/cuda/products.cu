// The table that leads from a tensor's format to its kernels.
#include "moraine/cuda/backend.hpp"
#include "moraine/cuda/product_table.cuh"
#include "moraine/format/list.hpp"

namespace moraine::detail::cuda {
namespace {

void multiply(const product& p, const store_results& finish, queue to) {
  static const auto table = std::apply(
      []<class... Format>(Format...) {
        return std::array{std::pair{&launch_matvec<Format, store_results>, &launch_matmul<Format, store_results>}...};
      },
      formats{});
  const auto [matvec, matmul] = table[&info_of(p.weights.format) - format_table.data()];
  (p.windowed() ? matvec : matmul)(p, finish, to);
}

}  // namespace

void backend::run(const op::linear& op) {
  multiply(product_of(op), {op.out, op.weights.rows, op.bias, op.scale}, kernels());
}

void backend::run(const op::expert_linear& op) {
  multiply(product_of(op.work, op.weights, op.in), {op.out, op.out_stride}, kernels());
}

void backend::run(const op::expert_down& op) { multiply(product_of(op), {op.out, op.weights.rows}, kernels()); }

}  // namespace moraine::detail::cuda
