// Launches the kernels of a picture's encoder.
#include "moraine/cuda/device/patch_attention.cuh"
#include "moraine/cuda/device/patch_linear.cuh"
#include "moraine/cuda/launch_op.cuh"
#include "moraine/format/floats.hpp"
#include "moraine/format/q8_0.hpp"

namespace moraine::detail::cuda {

void backend::run(const op::cut_patches& op) { launch_op<cut_patches_kernel>(op); }
void backend::run(const op::sample_positions& op) { launch_op<sample_positions_kernel>(op); }
void backend::run(const op::layer_norm& op) { launch_op<layer_norm_kernel>(op); }
void backend::run(const op::split_heads& op) { launch_op<split_heads_kernel>(op); }

void backend::run(const op::attend_patches& op) {
  op.in.size == 64 ? launch_op<attend_patches_kernel<64>>(op) : launch_op<attend_patches_kernel<72>>(op);
}

void backend::run(const op::patch_linear& op) {
  const format_id stored = op.weights.format;
  if (stored == format_id::f32) launch_op<narrow_weights_kernel<format::f32>>(op);
  if (stored == format_id::bf16) launch_op<narrow_weights_kernel<format::bf16>>(op);
  if (stored == format_id::q8_0) launch_op<narrow_weights_kernel<format::q8_0>>(op);
  op::patch_linear narrow = op;
  if (stored != format_id::f16) narrow.weights.data = op.workspace;
  switch (op.result) {
    using enum op::patch_result;
    case added: return launch_op<patch_linear_kernel<added>>(narrow, 1);
    case plain: return launch_op<patch_linear_kernel<plain>>(narrow, 1);
    case tanh_gelu: return launch_op<patch_linear_kernel<tanh_gelu>>(narrow, 1);
    case exact_gelu: return launch_op<patch_linear_kernel<exact_gelu>>(narrow, 1);
  }
}

}  // namespace moraine::detail::cuda
