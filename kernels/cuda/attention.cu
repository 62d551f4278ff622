// Launches the kernels of attention.
#include "moraine/cuda/device/attention.cuh"
#include "moraine/cuda/device/heads.cuh"
#include "moraine/cuda/device/select.cuh"
#include "moraine/cuda/launch_op.cuh"

namespace moraine::detail::cuda {
namespace {

/// Launches the kernel for heads of `Size`, if these are.
template <int Size, kv_element Keys, kv_element Values>
bool attend_with(const launch_shape& grid, queue to, const op::attend& op, const attend_shape& shape,
                 const partial_results& partial) {
  if (op.keys.size == Size) launch<attend_kernel<Size, Keys, Values>>(grid, to, op, shape, partial);
  return op.keys.size == Size;
}

}  // namespace

void backend::run(const op::prepare_heads& op) {
  check_kv_size(op.out ? op.meets : op.pages.element, op.size);
  if (op.size > op::max_head_size) return launch_op<prepare_heads_kernel<op::max_attention_size>>(op);
  launch_op<prepare_heads_kernel<op::max_head_size>>(op);
}

void backend::run(const op::select_blocks& op) {
  launch_op<score_blocks_kernel>(op, 0);
  launch_op<choose_blocks_kernel>(op, 1);
}

void backend::run(const op::cache_blocks& op) {
  launch_op<claim_lines_kernel>(op, 0);
  launch_op<fill_lines_kernel>(op, 1);
}

void backend::run(const op::attend& op) {
  check_kv_elements(op.keys, op.values);
  const auto shapes = launches_of(op, processor_);
  attend_shape shape(op, processor_);
  const std::int64_t round = attend_round(op, processor_, cache_bytes_);
  launch_shape grid = shapes[0];
  const partial_results partial(op, shape);
  with_kv_elements(op.keys.element, op.values.element, [&]<kv_element Keys, kv_element Values>() {
    const auto found = [&]<std::size_t... I>(std::index_sequence<I...>) {
      return (attend_with<attention_head_sizes[I], Keys, Values>(grid, kernels(), op, shape, partial) || ...);
    };
    for (; shape.first_block < shapes[0].x; shape.first_block += static_cast<int>(round)) {
      grid.x = std::min(round, shapes[0].x - shape.first_block);
      if (!found(std::make_index_sequence<attention_head_sizes.size()>{}))
        throw unsupported(message("no GPU kernel has attention heads of ", op.keys.size));
    }
    if (shape.splits == 1)
      return cuda::launch<gate_attention_kernel<is_quantized(Values)>>(shapes[1], kernels(), op, partial);
    cuda::launch<merge_attention_kernel<is_quantized(Values)>>(shapes[1], kernels(), op, shape.splits, partial);
  });
  complete(op.out);
}

}  // namespace moraine::detail::cuda
