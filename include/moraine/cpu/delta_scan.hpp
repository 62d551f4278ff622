// The recurrence of Gated DeltaNet.
#pragma once

#include "moraine/cpu/vector_math.hpp"

namespace moraine::detail::cpu {

/// A row makes two passes over the head's state, both in the order of memory: one to read it, one to update it.
template <class Isa>
void delta_scan(const op::delta_scan& op, int head) {
  using floats = Isa::floats;
  constexpr int keys = 4;  // Rows of the state that share one load and store of the sums.
  const int size = op.shape.size;
  alignas(64) float tentative[op::max_head_size * op::max_head_size];
  for (int row = 0; row < op.batch.rows; ++row) {
    const row_info info = op.batch.info[row];
    if (info.offset >= info.length) continue;
    const float* in = op.in + at(row, op.shape.channels());
    const float* query = in + at(op.shape.key_head(head), size);
    const float* key = query + at(op.shape.key_heads, size);
    const float* value = in + at(2 * op.shape.key_heads + head, size);
    const op::delta_gate gate = op.gates[at(row, op.shape.value_heads) + head];
    const float decay = __builtin_expf(gate.log_decay);
    float* state = op.state.of(info.sequence) + at(head, size * size);
    if (info.tentative && info.offset == 0) memcpy(tentative, state, sizeof(float) * size * size);
    if (info.tentative) state = tentative;

    alignas(64) float change[op::max_head_size], out[op::max_head_size];
    for (int j = 0; j < size; ++j) change[j] = out[j] = 0;
    for (int i = 0; i < size; i += keys) {
      floats k[keys];
      for (int n = 0; n < keys; ++n) k[n] = Isa::all(key[i + n]);
      for (int j = 0; j < size; j += Isa::lanes) {
        floats total = load<Isa>(change + j);
        MORAINE_UNROLL
        for (int n = 0; n < keys; ++n) total = Isa::fma(load<Isa>(state + at(i + n, size) + j), k[n], total);
        store(change + j, total);
      }
    }
    for (int j = 0; j < size; ++j) change[j] = gate.beta * (value[j] - decay * change[j]);
    for (int i = 0; i < size; i += keys) {
      floats k[keys], q[keys];
      for (int n = 0; n < keys; ++n) k[n] = Isa::all(key[i + n]), q[n] = Isa::all(query[i + n]);
      for (int j = 0; j < size; j += Isa::lanes) {
        const floats delta = load<Isa>(change + j);
        floats total = load<Isa>(out + j);
        MORAINE_UNROLL
        for (int n = 0; n < keys; ++n) {
          float* cell = state + at(i + n, size) + j;
          const floats updated = Isa::fma(k[n], delta, load<Isa>(cell) * decay);
          store(cell, updated);
          total = Isa::fma(updated, q[n], total);
        }
        store(out + j, total);
      }
    }
    memcpy(op.out + (at(row, op.shape.value_heads) + head) * size, out, size * sizeof(float));
  }
}

}  // namespace moraine::detail::cpu
