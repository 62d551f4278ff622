// Launches the kernels of attention.
#include "moraine/cuda/backend.hpp"
#include "moraine/cuda/device/attention.cuh"
#include "moraine/cuda/device/select.cuh"
#include "moraine/cuda/launch.cuh"

namespace moraine::detail::cuda {

void backend::run(const op::prepare_heads& op) { launch_op<prepare_heads_kernel>(op, processor_, stream()); }

void backend::run(const op::select_blocks& op) {
  launch_op<score_blocks_kernel>(op, processor_, stream(), 0);
  launch_op<choose_blocks_kernel>(op, processor_, stream(), 1);
}

void backend::run(const op::attend& op) {
  const auto shapes = launches_of(op, processor_);
  const attend_shape shape(op, processor_);
  const partial_results partial(op, shape);
  switch (op.keys.size) {
    case 64: cuda::launch<attend_kernel<64>>(shapes[0], stream(), op, shape, partial); break;
    case 128: cuda::launch<attend_kernel<128>>(shapes[0], stream(), op, shape, partial); break;
    case 256: cuda::launch<attend_kernel<256>>(shapes[0], stream(), op, shape, partial); break;
    default: throw unsupported(message("no GPU kernel has attention heads of ", op.keys.size));
  }
  cuda::launch<merge_attention_kernel>(shapes[1], stream(), op, shape.splits, partial);
}

}  // namespace moraine::detail::cuda
