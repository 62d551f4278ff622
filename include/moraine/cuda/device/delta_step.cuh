// Gated DeltaNet for a step in one kernel: a block takes one value head through one run.
#pragma once

#include "moraine/cuda/device/delta.cuh"
#include "moraine/cuda/ptx/memory.cuh"
#include "moraine/cuda/ptx/store.cuh"

namespace moraine::detail::cuda {

/// A warp keeps 8 rows of the state in registers. Both products are taken with the old state, so that a token needs one
/// sum across the warps: S'q is then decay * S'q + (k . q) d.
/// Without `Outputs` the state is loaded late, which leaves the registers for two blocks: a replay has many layers at
/// once.
template <bool Outputs>
__global__ void __launch_bounds__(delta_step_warps* warp_size, Outputs ? 0 : 2) delta_step_kernel(op::delta_step op) {
  constexpr int warps = delta_step_warps, own_rows = delta_size / warps;
  __shared__ alignas(16) float qkv[max_step_rows][3][delta_size], partial[2][warps][delta_size], change[delta_size];
  __shared__ op::delta_gate gates[max_step_rows];
  __shared__ float decays[max_step_rows];
  const op::delta_prepare& prepare = op.prepare;
  const int head = blockIdx.x, first = blockIdx.y, warp = warp_id(), column = 4 * lane_id();
  row_info info = prepare.batch.info[first];
  if (info.offset != 0 || info.length == 0) return ptx::await_earlier();

  float* stored =
      op.state.of(info.sequence) + at(head, delta_size * delta_size) + warp * own_rows * delta_size + column;
  quad state[own_rows];
  const auto load_state = [&] {
    MORAINE_UNROLL
    for (int i = 0; i < own_rows; ++i)
      state[i] = same_bits<quad>(__ldcs(reinterpret_cast<float4*>(stored + i * delta_size)));
  };
  Outputs ? load_state() : ptx::prefetch_to_l2(stored + (own_rows - 1) * column);
  const int key_heads = prepare.shape.key_heads;
  const auto head_of = [&](int part) { return part * key_heads + (part < 2 ? prepare.shape.key_head(head) : head); };
  if (warp < 3 * prepare.taps) {
    const int channel = head_of(warp % 3) * delta_size + column, tap = warp / 3;
    ptx::prefetch_to_l2(tap == 0 ? prepare.weights + at(channel, prepare.taps)
                                 : prepare.history.of(info.sequence) + at(tap - 1, prepare.shape.channels()) + channel);
  }
  ptx::await_earlier();

  // The last warps each finish a row. The first ones prepare its q, k and v.
  const int own_token = warps - 1 - warp;
  const std::int64_t own_output = (at(first + own_token, prepare.shape.value_heads) + head) * delta_size + column;
  quad own_gate{};
  if (Outputs && own_token < info.length) own_gate = output_gate(op.norm, quad::load(op.norm.gate + own_output));
  if (warp == warps / 2 - 1 && lane_id() < info.length) {
    gates[lane_id()] = prepared_gate(prepare, first + lane_id(), head);
    decays[lane_id()] = expf(gates[lane_id()].log_decay);
  }
  for (int task = warp; task < 3 * info.length; task += warps) {
    info.offset = task / 3;
    prepared_head(prepare, first + info.offset, info, head_of(task % 3)).store(&qkv[info.offset][task % 3][column]);
  }
  if (!Outputs) load_state();
  __syncthreads();

  for (int token = 0; token < info.length; ++token) {
    const float *query = qkv[token][0], *key = qkv[token][1], decay = decays[token];
    float* value = qkv[token][2];  // The output takes its place.
    quad k[own_rows / 4], recalled{}, read{};
    MORAINE_UNROLL
    for (int i = 0; i < own_rows; i += 4) {
      k[i / 4] = quad::load(key + warp * own_rows + i);
      const quad q = quad::load(query + warp * own_rows + i);
      MORAINE_UNROLL
      for (int j = 0; j < 4; ++j) {
        recalled = recalled + state[i + j] * k[i / 4].v[j];
        read = read + state[i + j] * q.v[j];
      }
    }
    recalled.store(&partial[0][warp][column]);
    if (Outputs) read.store(&partial[1][warp][column]);
    __syncthreads();
    if (const int own = threadIdx.x; own < delta_size) {
      float sums[2] = {};
      MORAINE_UNROLL
      for (int i = 0; i < 2 * warps; i += Outputs ? 1 : 2) sums[i % 2] += partial[i % 2][i / 2][own];
      const float match = lane_sum((quad::load(key + column) * quad::load(query + column)).sum());
      change[own] = gates[token].beta * (value[own] - decay * sums[0]);
      if (Outputs) value[own] = decay * sums[1] + match * change[own];
    }
    __syncthreads();
    const quad d = quad::load(change + column);
    MORAINE_UNROLL
    for (int i = 0; i < own_rows; ++i) state[i] = state[i] * decay + d * k[i / 4].v[i % 4];
  }

  if (!info.tentative) {
    MORAINE_UNROLL
    for (int i = 0; i < own_rows; ++i) ptx::store_passing(stored + i * delta_size, state[i].v);
  }
  if (Outputs && own_token < info.length)
    store_gated(op.norm, own_output, quad::load(&qkv[own_token][2][column]), own_gate);
}

}  // namespace moraine::detail::cuda
