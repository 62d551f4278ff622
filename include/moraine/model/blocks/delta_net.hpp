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
  for (const batch_run& run : batch.runs) {
    const std::int64_t head = at(run.first, heads);
    auto prepare =
        delta_inputs(c, w, state, run.view,
                     {projected.delta + at(run.first, channels), projected.alpha + head, projected.beta + head});
    prepare.out = prepared;
    prepare.gates = gates;
    bench.backend.run(prepare);
    bench.backend.run(op::delta_scan{run.view, c.delta, prepared, gates, state.delta, out + head * c.delta.size});
    run.finish(bench.backend, delta_history(c, state, run.view, prepare.in), state.delta);
  }
  return out;
}

/// The errors of q, k and v all reach the output, and stay in the state.
inline constexpr bool fine_qkv = true;

/// A GPU's batch of a span, with 16 bits between its kernels.
template <offloading_backend Backend>
void delta_in_chunks(const workbench<Backend>& bench, const model_config& c, const delta_weights& w,
                     const layer_state& state, const cut_batch& batch, const activations& in, float* out) {
  const int heads = c.delta.value_heads;
  const activations raw = bench.short_results(w.qkv, batch.rows), gate = bench.short_results(w.gate, batch.rows);
  float *alpha = bench.take(batch.rows, heads), *beta = bench.take(batch.rows, heads);
  auto* mixed = bench.template take<std::uint16_t>(batch.rows, gate.columns);
  {
    const arena::frame frame(bench.scratch);
    bench.concurrently([&] { bench.project(w.qkv, in, raw, fine_qkv); }, [&] { bench.project(w.alpha, in, alpha); },
                       [&] { bench.project(w.beta, in, beta); });
  }
  const auto recur = [&] {
    op::delta_span span{delta_inputs(c, w, state, batch, {}), nullptr, state.delta, nullptr};
    span.workspace = bench.template take<std::byte>(bench.backend.workspace_bytes(span));
    for (const batch_run& run : batch.runs) {
      const activations own = raw.slice(run.first, run.view.rows);
      const std::int64_t head = at(run.first, heads);
      bench.backend.run(op::delta_span{delta_inputs(c, w, state, run.view, {own.values, alpha + head, beta + head}),
                                       own.bf16, state.delta, mixed + head * c.delta.size, span.workspace});
      auto shift = delta_history(c, state, run.view, own.values);
      shift.bf16_in = own.bf16;
      run.finish(bench.backend, shift, state.delta);
    }
  };
  {
    const arena::frame frame(bench.scratch);
    // The recurrence leaves most of a GPU idle.
    bench.concurrently(recur, [&] { bench.project(w.gate, in, gate, false); });
  }
  const activations gated = bench.input_for(batch.rows, {w.output});
  bench.backend.run(op::gated_norm{nullptr, gate.values, w.gain, c.delta.size, c.delta_silu_gate, c.epsilon, gated,
                                   mixed, gate.bf16});
  bench.project(w.output, gated, out);
}

template <class Backend>
void delta_net(const workbench<Backend>& bench, const model_config& c, const delta_weights& w, const layer_state& state,
               const cut_batch& batch, const activations& in, float* out) {
  const arena::frame frame(bench.scratch);
  if constexpr (offloading_backend<Backend>) {
    if (bench.backend.processor().gpu() && batch.rows > max_step_rows && batch.one_run &&
        c.delta_taps == op::delta_span::taps)
      return delta_in_chunks(bench, c, w, state, batch, in, out);
  }
  step_trace own = state.trace_for(batch);
  float* gate = bench.take(batch.rows, w.gate.matrix.rows);
  op::gated_norm norm{
      nullptr, gate, w.gain, c.delta.size, c.delta_silu_gate, c.epsilon, bench.input_for(batch.rows, {w.output})};
  const auto step = [&] { return op::delta_step{delta_inputs(c, w, state, batch, own), state.delta, norm}; };
  const bool fused = batch.runs.size() == 1 && step().suits(bench.backend.processor());
  if (!own.delta) own.delta = bench.take(batch.rows, w.qkv.matrix.rows);
  bench.concurrently(
      [&] {
        if (!fused) return bench.project(w.qkv, in, {.values = own.delta}, fine_qkv);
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
  bench.concurrently([&] { norm.in = delta_runs(bench, c, w, state, batch, own); },
                     [&] { bench.project(w.gate, in, gate); });
  bench.backend.run(norm);
  bench.project(w.output, norm.out, out);
}

}  // namespace moraine::detail
