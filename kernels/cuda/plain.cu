// Launches the plain product, and the kernels that turn and rotate inputs. Only the last calls `await_earlier`.
#include "moraine/cuda/device/plain.cuh"

#include "moraine/cuda/device/rotate.cuh"
#include "moraine/cuda/device/turn.cuh"
#include "moraine/cuda/launch_op.cuh"

namespace moraine::detail::cuda {

void backend::run(const op::turn& op) {
  cuda::launch<turn_kernel>(launches_of(op, processor_)[0], {stream(), false}, op, turn_shape(op.rows.columns, 1));
}

void backend::run(const op::rotate& op) { launch_op<rotate_kernel>(op), complete(op.out); }

void backend::run(const op::plain_linear& op) {
  const queue to{stream(), false};
  if (op.fine) return cuda::launch<plain_kernel<plain_to_fine>>(plain_launch(op), to, op);
  if (op.values) return cuda::launch<plain_kernel<plain_to_values>>(plain_launch(op), to, op);
  if (op.bf16) return cuda::launch<plain_kernel<plain_to_bf16>>(plain_launch(op), to, op);
  cuda::launch<plain_kernel<plain_to_hidden>>(plain_launch(op), to, op);
  complete(op.hidden);
}

}  // namespace moraine::detail::cuda
