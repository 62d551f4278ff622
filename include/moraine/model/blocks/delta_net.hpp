// Gated DeltaNet: a mixer with a recurrent state in place of a KV cache.
#pragma once

#include "moraine/model/blocks/batch.hpp"

namespace moraine::detail {

inline op::keep_history delta_history(const model_config& c, const layer_state& state, const batch_view& batch,
                                      const float* raw) {
  return {batch, raw, state.delta_history, c.delta.channels(), c.delta_taps - 1};
}

inline op::delta_prepare delta_inputs(const model_config& c, const delta_weights& w, const layer_state& state,
                                      const batch_view& batch, const step_trace& projected) {
  return {batch,          c.delta,      projected.delta, state.delta_history, w.conv,  c.delta_taps, projected.alpha,
          projected.beta, w.decay_rate, w.alpha_bias,    c.epsilon,           nullptr, nullptr};
}

/// Takes the projections through the recurrence and into the history. The result lasts as long as the current frame.
template <class Backend>
float* delta_runs(const workbench<Backend>& bench, const model_config& c, const delta_weights& w,
                  const layer_state& state, const cut_batch& batch, const step_trace& projected) {
  const int channels = c.delta.channels(), heads = c.delta.value_heads;
  float *prepared = bench.take(batch.rows, channels), *out = bench.take(batch.rows, heads * c.delta.size);
  auto* gates = bench.template take<op::delta_gate>(batch.rows, heads);
  op::delta_scan scan{batch, c.delta, prepared, gates, state.delta, out};
  scan.workspace = bench.template take<std::byte>(bench.backend.workspace_bytes(scan));
  for (const batch_run& run : batch.runs) {
    const std::int64_t head = at(run.first, heads);
    auto prepare =
        delta_inputs(c, w, state, run.view,
                     {projected.delta + at(run.first, channels), projected.alpha + head, projected.beta + head});
    prepare.out = prepared;
    prepare.gates = gates;
    bench.backend.run(prepare);
    scan.batch = run.view;
    scan.out = out + head * c.delta.size;
    bench.backend.run(scan);
    run.finish(bench.backend, delta_history(c, state, run.view, prepare.in), state.delta);
  }
  return out;
}

template <class Backend>
void delta_net(const workbench<Backend>& bench, const model_config& c, const delta_weights& w, const layer_state& state,
               const cut_batch& batch, const activations& in, float* out) {
  const arena::frame frame(bench.scratch);
  step_trace own = state.trace_for(batch);
  float* gate = bench.take(batch.rows, w.gate.matrix.rows);
  op::gated_norm norm{
      nullptr, gate, w.gain, c.delta.size, c.delta_silu_gate, c.epsilon, bench.input_for(batch.rows, {w.output})};
  const auto step = [&] { return op::delta_step{delta_inputs(c, w, state, batch, own), state.delta, norm}; };
  const bool fused = batch.runs.size() == 1 && step().suits(bench.backend.processor());
  if (!own.delta) own.delta = bench.take(batch.rows, w.qkv.matrix.rows);
  bench.concurrently(
      [&] {
        // The errors of q, k and v all reach the output, and stay in the state.
        if (!fused) return bench.project_finely(w.qkv, in, own.delta);
        bench.project_both(w.gate, gate, w.qkv, own.delta, in);
      },
      [&] { own.alpha = project_traced(bench, w.alpha, in, own.alpha); },
      [&] { own.beta = project_traced(bench, w.beta, in, own.beta); });
  if (fused) {
    bench.run_fused(step());
    return bench.concurrently(
        [&] { bench.project(w.output, norm.out, out); },
        [&] { batch.runs[0].finish(bench.backend, delta_history(c, state, batch, own.delta), state.delta); });
  }
  // The recurrence leaves most of a GPU idle.
  bench.concurrently([&] { norm.in = delta_runs(bench, c, w, state, batch, own); },
                     [&] { bench.project(w.gate, in, gate); });
  bench.backend.run(norm);
  bench.project(w.output, norm.out, out);
}

}  // namespace moraine::detail
