// Launches the kernels of attention.
#include "moraine/cuda/device/attention.cuh"
#include "moraine/cuda/device/heads.cuh"
#include "moraine/cuda/device/select.cuh"
#include "moraine/cuda/launch_op.cuh"

namespace moraine::detail::cuda {

void backend::run(const op::prepare_heads& op) {
  check_kv_size(op.out ? op.meets : op.pages.element, op.size);
  launch_op<prepare_heads_kernel>(op);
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
  const attend_shape shape(op, processor_);
  const partial_results partial(op, shape);
  with_kv_elements(op.keys.element, op.values.element, [&]<kv_element Keys, kv_element Values>() {
    switch (op.keys.size) {
      case 64: cuda::launch<attend_kernel<64, Keys, Values>>(shapes[0], kernels(), op, shape, partial); break;
      case 128: cuda::launch<attend_kernel<128, Keys, Values>>(shapes[0], kernels(), op, shape, partial); break;
      case 256: cuda::launch<attend_kernel<256, Keys, Values>>(shapes[0], kernels(), op, shape, partial); break;
      default: throw unsupported(message("no GPU kernel has attention heads of ", op.keys.size));
    }
    if (shape.splits == 1)
      return cuda::launch<gate_attention_kernel<is_quantized(Values)>>(shapes[1], kernels(), op, partial);
    cuda::launch<merge_attention_kernel<is_quantized(Values)>>(shapes[1], kernels(), op, shape.splits, partial);
  });
}

}  // namespace moraine::detail::cuda
