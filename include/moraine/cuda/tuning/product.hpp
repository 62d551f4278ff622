// Leads from an operation to the product that a kernel is given.
#pragma once

#include "moraine/core/fused_ops.hpp"
#include "moraine/cuda/tuning/matmul.hpp"
#include "moraine/cuda/tuning/matvec.hpp"
#include "moraine/format/list.hpp"

namespace moraine::detail::cuda {

constexpr launch_shape shape_of(const product& p) { return p.decoding() ? matvec_launch(p) : matmul_launch(p); }

inline constexpr auto sizes_of_formats =
    std::apply([]<class... Format>(Format...) { return std::array{format_sizes::of<Format>()...}; }, formats{});

constexpr format_sizes sizes_of(format_id id) { return sizes_of_formats[&info_of(id) - format_table.data()]; }

/// A turned input has BF16 on any card, but Turing cannot multiply that.
constexpr activations readable(activations in, target gpu) {
  if (gpu.architecture < 80) in.bf16 = nullptr;
  return in;
}

constexpr product product_of(const op::linear& op, target gpu) {
  return {op.weights, sizes_of(op.weights.format), readable(op.in, gpu), gpu};
}

constexpr product product_of(const op::expert_linear& op, target gpu) {
  const auto& m = op.weights;
  return {{nullptr, m.format, layout_id::rows, m.rows, m.columns},
          sizes_of(m.format),
          readable(op.in, gpu),
          gpu,
          op.work,
          m.offset,
          m.terms};
}

constexpr product product_of(const op::expert_down& op, target gpu) {
  product down = product_of(op::expert_linear{op.work, op.weights, op.hidden.out, nullptr, 0}, gpu);
  down.weights.rotation = op.rotation;
  return down.activating(op.hidden);
}

constexpr product product_of(const op::dense_down& op, target gpu) {
  return product_of(op::linear{op.down.weights, op.hidden.out, nullptr}, gpu).activating(op.hidden);
}

template <class Op>
  requires requires(const Op& op) { product_of(op, target{}); }
constexpr launches launches_of(const Op& op, target gpu) {
  return shape_of(product_of(op, gpu));
}

/// A thread has four values. Blocks of more than a warp's meet in shared memory.
constexpr launches launches_of(const op::rotate& op, target /*gpu*/) {
  const int threads = std::max(256, op.rotation.block / 4);
  return launch_shape{ceil_div<std::int64_t>(at(op.out.rows, op.out.columns / 4), threads), 1, threads,
                      op.rotation.block > 4 * warp_size ? 16 * threads : 0};
}

constexpr launches launches_of(const op::linear_pair& op, target gpu) {
  return {shape_of(product_of(op.first, gpu)), shape_of(product_of(op.second, gpu))};
}

}  // namespace moraine::detail::cuda
