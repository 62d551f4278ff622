// The table that leads from a tensor's format to its kernels.
#include "moraine/cuda/backend.hpp"
#include "moraine/cuda/product_table.cuh"
#include "moraine/format/list.hpp"

namespace moraine::detail::cuda {
namespace {

void multiply(const product& p, const mirror_results& finish, queue to) {
  static const auto table = std::apply(
      []<class... Format>(Format...) {
        return std::array{std::pair{&launch_matvec<Format, mirror_results>, &launch_matmul<Format, store_results>}...};
      },
      formats{});
  const auto [matvec, matmul] = table[&info_of(p.weights.format) - format_table.data()];
  p.decoding() ? matvec(p, finish, to) : matmul(p, finish, to);
}

mirror_results results_of(const op::linear& op) { return {{op.out, op.weights.rows, op.bias, op.scale}, op.mirror}; }

}  // namespace

void backend::run(const op::linear& op) { multiply(product_of(op, processor_), results_of(op), kernels()); }

void backend::run(const op::linear_pair& op) {
  if (!kernels().overlaps) return concurrently([&] { run(op.first); }, [&] { run(op.second); });
  run(op.first);
  product second = product_of(op.second, processor_);
  second.independent = true;
  multiply(second, results_of(op.second), kernels());
}

void backend::run(const op::expert_linear& op) {
  multiply(product_of(op, processor_), {{op.out, op.out_stride}}, kernels());
}

void backend::run(const op::expert_down& op) {
  multiply(product_of(op, processor_), {{op.out, op.weights.rows}}, kernels());
}

void backend::run(const op::dense_down& op) { multiply(product_of(op, processor_), results_of(op.down), kernels()); }

void backend::run(const op::rewrite& op) {
  static const auto table =
      std::apply([]<class... Format>(Format...) { return std::array{&launch_rewrite<Format>...}; }, formats{});
  table[&info_of(op.weights.format) - format_table.data()](op, shape_of(op, processor_), kernels());
}

void backend::run(const op::widen& op) {
  static const auto table =
      std::apply([]<class... Format>(Format...) { return std::array{&launch_widen<Format>...}; }, formats{});
  table[&info_of(op.weights.format) - format_table.data()](op, launches_of(op, processor_)[0], kernels());
}

}  // namespace moraine::detail::cuda
