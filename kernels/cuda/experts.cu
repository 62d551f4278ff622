// Launches the kernels that route pairs to experts and bring in the missing ones.
#include "moraine/cuda/device/misses.cuh"
#include "moraine/cuda/device/routing.cuh"
#include "moraine/cuda/launch_op.cuh"

namespace moraine::detail::cuda {

void backend::run(const op::route& op) { launch_op<route_kernel>(op); }
void backend::run(const op::sort_pairs& op) { launch_op<sort_pairs_kernel>(op); }
void backend::run(const op::combine& op) {
  if (!op.places) return launch_op<combine_in_order_kernel>(op);
  op.bf16_results ? launch_op<combine_kernel<true>>(op) : launch_op<combine_kernel<false>>(op);
}
void backend::run(const op::post_misses& op) { launch_op<post_misses_kernel>(op); }
void backend::run(const op::fetch_experts& op) { launch_op<fetch_experts_kernel>(op); }
void backend::run(const op::order_ahead& op) { launch_op<order_ahead_kernel>(op); }
void backend::run(const op::fetch_ahead& op) { launch_op<fetch_ahead_kernel>(op); }
void backend::run(const op::warm_cache& op) {
  auto limited = op;
  limited.most_bytes = warming_bytes_;
  if (limited.most_bytes > 0) launch_op<warm_cache_kernel>(limited);
}
void backend::run(const op::collect_results& op) { launch_op<collect_results_kernel>(op); }

}  // namespace moraine::detail::cuda
