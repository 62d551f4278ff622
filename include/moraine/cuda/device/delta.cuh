// Gated DeltaNet token by token, and the steps before and after it. A warp holds one head of 128.
#pragma once

#include "moraine/cuda/warp/history.cuh"
#include "moraine/cuda/warp/store.cuh"

namespace moraine::detail::cuda {

static __global__ void delta_prepare_kernel(op::delta_prepare op) {
  const int row = warp_in_grid(), head = blockIdx.y, channel = head * delta_size + 4 * lane_id();
  if (row >= op.batch.rows) return;
  const int channels = op.shape.channels(), value_head = head - 2 * op.shape.key_heads;
  quad x = silu(convolve(op.in, op.history, op.weights, channels, op.taps, 1, row, op.batch.info[row], channel));
  if (value_head < 0) {
    x = x * (rsqrtf(lane_sum((x * x).sum()) + op.epsilon) * (head < op.shape.key_heads ? rsqrtf(delta_size) : 1));
  } else if (lane_id() == 0) {
    const std::int64_t index = at(row, op.shape.value_heads) + value_head;
    const float alpha = op.alpha[index] + op.alpha_bias[value_head];
    op.gates[index] = {op.decay_rate[value_head] * (alpha > 20 ? alpha : log1pf(expf(alpha))), sigmoid(op.beta[index])};
  }
  x.store(op.out + at(row, channels) + channel);
}

/// Columns of the state are independent. A warp keeps 8 in registers, and four lanes share each.
static __global__ void __launch_bounds__(128) delta_steps_kernel(op::delta_scan op) {
  constexpr int columns = delta_step_columns, parts = warp_size / columns, quads = delta_size / 4 / parts;
  const int first = blockIdx.y;
  const row_info info = op.batch.info[first];
  if (info.offset != 0) return;
  const int head = warp_in_grid() / (delta_size / columns), key_head = head % op.shape.key_heads;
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
  MORAINE_UNROLL
  for (int i = 0; i < 4 * quads; ++i) stored[(key_index(i / 4) + i % 4) * delta_size] = state[i / 4].v[i % 4];
}

static __global__ void gated_norm_kernel(op::gated_norm op) {
  const std::int64_t index = 4 * thread_in_grid();
  if (index >= at(op.out.rows, op.out.columns)) return;
  const quad x = quad::load(op.in + index), gate = quad::load(op.gate + index),
             gain = quad::load(op.gain + 4 * lane_id());
  const float inverse = rsqrtf(lane_sum((x * x).sum()) / delta_size + op.epsilon);
  store_activations(op.out, index, x * inverse * gain * (op.silu_gate ? silu(gate) : sigmoid(gate)));
}

}  // namespace moraine::detail::cuda
