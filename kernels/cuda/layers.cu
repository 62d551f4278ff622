// Launches the kernels of the residual, of Gated DeltaNet and of the logits.
#include "moraine/cuda/device/delta.cuh"
#include "moraine/cuda/device/delta_solve.cuh"
#include "moraine/cuda/device/delta_step.cuh"
#include "moraine/cuda/device/delta_walk.cuh"
#include "moraine/cuda/device/peaks.cuh"
#include "moraine/cuda/device/read_streams.cuh"
#include "moraine/cuda/device/read_streams_batch.cuh"
#include "moraine/cuda/device/residual.cuh"
#include "moraine/cuda/launch_op.cuh"

namespace moraine::detail::cuda {

void backend::run(const op::convert& op) { launch_op<convert_kernel>(op), complete(op.out); }
void backend::run(const op::find_peaks& op) { launch_op<find_peaks_kernel>(op); }
void backend::run(const op::swiglu& op) { launch_op<swiglu_kernel>(op), complete(op.out); }
void backend::run(const op::add_norm& op) { launch_op<add_norm_kernel>(op), complete(op.out); }
void backend::run(const op::soft_cap& op) { launch_op<soft_cap_kernel>(op); }
void backend::run(const op::mix_streams& op) { launch_op<mix_streams_kernel>(op), complete(op.out); }
void backend::run(const op::keep_history& op) { launch_op<keep_history_kernel>(op); }
void backend::run(const op::ngram_gate& op) { launch_op<ngram_gate_kernel>(op); }
void backend::run(const op::ngram_conv& op) { launch_op<ngram_conv_kernel>(op); }
void backend::run(const op::gated_norm& op) { launch_op<gated_norm_kernel>(op), complete(op.out); }
void backend::run(const op::delta_prepare& op) { launch_op<delta_prepare_kernel>(op); }
void backend::run(const op::delta_scan& op) { launch_op<delta_steps_kernel>(op); }
void backend::run(const op::delta_step& op) {
  op.norm.gate ? launch_op<delta_step_kernel<true>>(op) : launch_op<delta_step_kernel<false>>(op);
}
void backend::run(const op::repack& op) { launch_op<repack_kernel>(op); }

void backend::run(const op::add_normed& op) {
  launch_op<add_normed_kernel>(op);
  for (const auto& read : op.reads) complete(read.out);
}

void backend::run(const op::read_streams& op) {
  if (!op.packed) {
    using enum layout_id;
    op.down.layout == rows ? launch_op<project_streams_kernel<rows>>(op, 0)
                           : launch_op<project_streams_kernel<twelve_bits>>(op, 0);
    op.up.layout == rows ? launch_op<gate_streams_kernel<rows>>(op, 1)
                         : launch_op<gate_streams_kernel<twelve_bits>>(op, 1);
    return;
  }
  streams_batch_shape::rows(processor_) == 64 ? launch_op<project_batch_kernel<64>>(op, 0)
                                              : launch_op<project_batch_kernel<128>>(op, 0);
  launch_op<narrow_batch_kernel>(op, 1);
  launch_op<gate_batch_kernel>(op, 2);
  complete(op.out);
}

void backend::run(const op::delta_span& op) {
  op.bf16_in ? launch_op<delta_solve_kernel<true>>(op, 0) : launch_op<delta_solve_kernel<false>>(op, 0);
  launch_op<delta_walk_kernel>(op, 1);
}

}  // namespace moraine::detail::cuda
