// Gated DeltaNet token by token, and the steps before and after it. A warp holds one head of 128.
#pragma once

#include "moraine/cuda/shapes.hpp"
#include "moraine/cuda/warp/history.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

__device__ __forceinline__ quad activated_head(const op::delta_prepare& op, int head, quad convolved) {
  const quad x = silu(convolved);
  if (head >= 2 * op.shape.key_heads) return x;
  return x * (rsqrtf(lane_sum((x * x).sum()) + op.epsilon) * (head < op.shape.key_heads ? rsqrtf(delta_size) : 1));
}

/// This lane's four channels of one head, counted over q, k and v.
__device__ __forceinline__ quad prepared_head(const op::delta_prepare& op, int row, row_info info, int head) {
  return activated_head(op, head,
                        convolve(op.in, op.history, op.weights, op.shape.channels(), op.taps, 1, row, info,
                                 head * delta_size + 4 * lane_id()));
}

__device__ __forceinline__ op::delta_gate prepared_gate(const op::delta_prepare& op, int row, int value_head) {
  const std::int64_t index = at(row, op.shape.value_heads) + value_head;
  const float alpha = op.alpha[index] + op.alpha_bias[value_head];
  return {op.decay_rate[value_head] * (alpha > 20 ? alpha : log1pf(expf(alpha))), sigmoid(op.beta[index])};
}

/// This lane's factor for a head that has been normalized.
__device__ __forceinline__ quad output_gate(const op::gated_norm& op, quad gate) {
  return quad::load(op.gain + 4 * lane_id()) * (op.silu_gate ? silu(gate) : sigmoid(gate));
}

__device__ __forceinline__ void store_gated(const op::gated_norm& op, std::int64_t index, quad x, quad gate) {
  store_activations(op.out, index, x * rsqrtf(lane_sum((x * x).sum()) / delta_size + op.epsilon) * gate);
}

MORAINE_KERNEL void delta_prepare_kernel(op::delta_prepare op) {
  ptx::await_earlier();
  const int row = warp_in_grid(), head = blockIdx.y, value_head = head - 2 * op.shape.key_heads;
  if (row >= op.batch.rows) return;
  prepared_head(op, row, op.batch.info[row], head)
      .store(op.out + at(row, op.shape.channels()) + head * delta_size + 4 * lane_id());
  if (value_head >= 0 && lane_id() == 0)
    op.gates[at(row, op.shape.value_heads) + value_head] = prepared_gate(op, row, value_head);
}

/// Columns of the state are independent. A warp keeps 8 in registers, and four lanes share each.
MORAINE_KERNEL void __launch_bounds__(128) delta_steps_kernel(op::delta_scan op) {
  ptx::await_earlier();
  constexpr int columns = delta_step_columns, parts = warp_size / columns, quads = delta_size / 4 / parts;
  const int first = blockIdx.y;
  const row_info info = op.batch.info[first];
  if (info.offset != 0) return;
  const int head = warp_in_grid() / (delta_size / columns), key_head = op.shape.key_head(head);
  const int column = warp_in_grid() % (delta_size / columns) * columns + lane_id() % columns;
  const auto key_index = [](int i) { return 4 * (i * parts + lane_id() / columns); };
  float* stored = op.state.of(info.sequence) + at(head, delta_size * delta_size) + column;
  quad state[quads];
  MORAINE_UNROLL
  for (int i = 0; i < 4 * quads; ++i) state[i / 4].v[i % 4] = stored[(key_index(i / 4) + i % 4) * delta_size];

  for (int row = first; row < first + info.length; ++row) {
    const float* in = op.in + at(row, op.shape.channels());
    const float *query = in + key_head * delta_size, *key = query + op.shape.key_heads * delta_size;
    const float value = in[(2 * op.shape.key_heads + head) * delta_size + column];
    const op::delta_gate gate = op.gates[at(row, op.shape.value_heads) + head];
    const float decay = expf(gate.log_decay);
    quad k[quads], recalled{}, read{};
    MORAINE_UNROLL
    for (int i = 0; i < quads; ++i) {
      k[i] = quad::load(key + key_index(i));
      state[i] = state[i] * decay;
      recalled = recalled + state[i] * k[i];
    }
    const float delta = gate.beta * (value - lane_sum<warp_size, columns>(recalled.sum()));
    MORAINE_UNROLL
    for (int i = 0; i < quads; ++i) {
      state[i] = state[i] + k[i] * delta;
      read = read + state[i] * quad::load(query + key_index(i));
    }
    const float out = lane_sum<warp_size, columns>(read.sum());
    if (lane_id() < columns) op.out[(at(row, op.shape.value_heads) + head) * delta_size + column] = out;
  }
  if (info.tentative) return;
  MORAINE_UNROLL
  for (int i = 0; i < 4 * quads; ++i) stored[(key_index(i / 4) + i % 4) * delta_size] = state[i / 4].v[i % 4];
}

MORAINE_KERNEL void gated_norm_kernel(op::gated_norm op) {
  ptx::await_earlier();
  const std::int64_t index = 4 * thread_in_grid();
  if (index >= at(op.out.rows, op.out.columns)) return;
  const quad x =
      op.f16_in ? quad::of_f16(*reinterpret_cast<const uint2*>(op.f16_in + index)) : quad::load(op.in + index);
  const quad gate = op.bf16_gate ? quad::load_bf16(op.bf16_gate + index) : quad::load(op.gate + index);
  store_gated(op, index, x, output_gate(op, gate));
}

}  // namespace moraine::detail::cuda
