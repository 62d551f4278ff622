// The blocks that architectures share, written once over a backend. Each handles one batch.
#pragma once

#include "moraine/model/buffers.hpp"
#include "moraine/model/workbench.hpp"

namespace moraine::detail {

/// The residual of some rows, with the last block's output still to be added: that is fused with the next norm.
struct residual_rows {
  int rows;
  float* streams;  ///< (rows, streams, width)
  float* pending;  ///< (rows, width). Each block writes its output here.
  float* inject;   ///< (rows, streams): the gates for `pending`; null without hyper-connections.

  residual_rows slice(const model_config& c, int first, int count) const {
    return {count, streams + at(first, c.streams * c.width), pending + at(first, c.width),
            inject ? inject + at(first, c.streams) : nullptr};
  }
};

/// Rows of a batch that take the recurrent state on together.
struct batch_run {
  batch_view view;
  int first = 0;
  std::function<void(state_view)> save = [](state_view) {};  ///< Gets each part of the state as these rows leave it.

  template <class Backend>
  void finish(Backend& backend, const op::keep_history& shift, state_view other = {}) const {
    backend.run(shift);
    save(shift.history);
    save(other);
  }
};

/// A batch is cut into runs where its state is saved. Only the operations that carry state go run by run.
struct cut_batch : batch_view {
  std::vector<batch_run> runs{{*this}};
};

/// An `addend` goes to every stream, without a gate.
enum class pending_is { embedding, block_output, addend, nothing };

inline op::add_norm write_back(const model_config& c, const residual_rows& r, pending_is pending) {
  const bool embedding = pending == pending_is::embedding;
  return {.residual = r.streams,
          .rows = r.rows,
          .streams = c.streams,
          .width = c.width,
          .delta = pending == pending_is::nothing ? nullptr : r.pending,
          .inject = embedding || pending == pending_is::addend ? nullptr : r.inject,
          .scale = embedding ? c.embedding_scale : c.residual_scale,
          .replace = embedding};
}

/// Adds what is pending, and makes the next block's input.
template <class Backend>
void read_residual(const workbench<Backend>& bench, const model_config& c, const read_weights& w,
                   const residual_rows& r, pending_is pending, const activations& out) {
  const arena::frame frame(bench.scratch);
  auto norm = write_back(c, r, pending);
  norm.gain = w.gain;
  norm.epsilon = c.epsilon;
  if (!w.down) {
    norm.out = out;
    bench.backend.run(norm);
    return;
  }
  const bool biased = w.down.bias || w.inject.bias || w.up.bias;
  if (!biased && bench.run_fused(op::read_streams{norm, w.down.matrix, w.inject.matrix, w.up.matrix, r.inject, out}))
    return;
  norm.out = bench.input_for(r.rows, {w.down, w.inject});
  norm.inverse_rms = bench.take(r.rows, c.streams);
  bench.backend.run(norm);
  bench.concurrently(
      [&] {
        const auto narrow = bench.input_for(r.rows, {w.up});
        bench.backend.run(
            op::swiglu{bench.project(w.down, norm.out), nullptr, c.stream_rank, narrow, 1.0F / c.streams});
        bench.backend.run(
            op::mix_streams{r.streams, norm.inverse_rms, w.gain, bench.project(w.up, narrow), c.streams, out});
      },
      [&] {
        if (w.inject) bench.project(w.inject, norm.out, r.inject);
      });
}

/// Projects into `trace`, or without one into the current frame.
template <class Backend>
float* project_traced(const workbench<Backend>& bench, const projection& w, const activations& in, float* trace) {
  if (!trace) return bench.project(w, in);
  bench.project(w, in, trace);
  return trace;
}

inline op::keep_history ngram_history(const model_config& c, const layer_state& state, const batch_view& batch,
                                      const float* normed) {
  return {batch, normed, state.ngram_history, c.streams * c.width, c.ngrams.history()};
}

inline op::keep_history delta_history(const model_config& c, const layer_state& state, const batch_view& batch,
                                      const float* raw) {
  return {batch, raw, state.delta_history, c.delta.channels(), c.delta_taps - 1};
}

inline op::keep_history index_history(const model_config& c, const layer_state& state, const batch_view& batch,
                                      const float* keys) {
  return {batch, keys, state.index_history, c.index_size, (1 << state.block_keys.token_shift) - 1};
}

/// Adds the n-gram term to a residual with nothing pending. `rows` is (batch.rows, n-gram width).
template <class Backend>
void add_ngrams(const workbench<Backend>& bench, const model_config& c, const ngram_weights& w,
                const layer_state& state, const cut_batch& batch, float* rows, float* residual) {
  const arena::frame frame(bench.scratch);
  const int channels = c.streams * c.width;
  const auto in = bench.input_for(batch.rows, {w.key, w.value});
  bench.backend.run(op::convert{rows, in});
  float *key = nullptr, *value = nullptr, *normed = state.trace_for(batch).ngrams;
  if (!normed) normed = bench.take(batch.rows, channels);
  bench.concurrently([&] { key = bench.project(w.key, in); }, [&] { value = bench.project(w.value, in); });
  bench.backend.run(op::ngram_gate{residual, key, value, w.key_gain, w.query_gain, w.conv_gain, batch.rows, c.streams,
                                   c.width, c.epsilon, normed});
  for (const batch_run& run : batch.runs) {
    const std::int64_t start = at(run.first, channels);
    bench.backend.run(op::ngram_conv{run.view, normed + start, state.ngram_history, w.conv, channels, c.ngrams.taps,
                                     c.ngrams.order, residual + start});
    run.finish(bench.backend, ngram_history(c, state, run.view, normed + start));
  }
}

inline op::delta_prepare delta_inputs(const model_config& c, const delta_weights& w, const layer_state& state,
                                      const batch_view& batch, const window_trace& projected) {
  return {batch,          c.delta,      projected.delta, state.delta_history, w.conv,  c.delta_taps, projected.alpha,
          projected.beta, w.decay_rate, w.alpha_bias,    c.epsilon,           nullptr, nullptr};
}

/// Takes the projections through the recurrence and into the history. The result lasts as long as the current frame.
template <class Backend>
float* delta_runs(const workbench<Backend>& bench, const model_config& c, const delta_weights& w,
                  const layer_state& state, const cut_batch& batch, const window_trace& projected) {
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
  window_trace own = state.trace_for(batch);
  float* gate = bench.take(batch.rows, w.gate.matrix.rows);
  op::gated_norm norm{
      nullptr, gate, w.gain, c.delta.size, c.delta_silu_gate, c.epsilon, bench.input_for(batch.rows, {w.output})};
  const auto window = [&] { return op::delta_window{delta_inputs(c, w, state, batch, own), state.delta, norm}; };
  const bool fused = batch.runs.size() == 1 && window().suits(bench.backend.processor());
  if (!own.delta) own.delta = bench.take(batch.rows, w.qkv.matrix.rows);
  const op::linear qkv{w.qkv.matrix, in, own.delta, w.qkv.bias};
  bench.concurrently(
      [&] {
        if (!fused) return bench.backend.run(qkv);
        bench.run_fused(op::linear_pair{{w.gate.matrix, in, gate, w.gate.bias}, qkv});
      },
      [&] { own.alpha = project_traced(bench, w.alpha, in, own.alpha); },
      [&] { own.beta = project_traced(bench, w.beta, in, own.beta); });
  if (fused) {
    bench.run_fused(window());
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

template <class Backend>
void store_keys(const workbench<Backend>& bench, const model_config& c, const attention_weights& w,
                const layer_state& state, const batch_view& batch, const activations& in, const op::rotary& turn) {
  bench.backend.run(op::prepare_heads{batch, bench.project(w.key, in), c.kv_heads, c.head_size, c.head_size, w.key_gain,
                                      c.epsilon, turn, 1, nullptr, state.keys});
}

template <class Backend>
void store_values(const workbench<Backend>& bench, const model_config& c, const attention_weights& w,
                  const layer_state& state, const batch_view& batch, const activations& in) {
  bench.backend.run(op::prepare_heads{batch, bench.project(w.value, in), c.kv_heads, c.head_size, c.head_size, nullptr,
                                      0, op::rotary{}, 1, nullptr, state.values});
}

/// Returns the raw keys of the last run, which have yet to enter the history.
template <class Backend>
const float* store_block_keys(const workbench<Backend>& bench, const model_config& c, const attention_weights& w,
                              const layer_state& state, const cut_batch& batch, const activations& in,
                              const op::rotary& turn) {
  const float* raw = project_traced(bench, w.index_key, in, state.trace_for(batch).index_keys);
  for (const batch_run& run : batch.runs) {
    bench.backend.run(op::prepare_heads{run.view, raw, 1, c.index_size, c.index_size, w.index_key_gain, c.epsilon, turn,
                                        1, nullptr, state.block_keys, state.index_history});
    if (&run == &batch.runs.back()) break;
    run.finish(bench.backend, index_history(c, state, run.view, raw));
    raw += at(run.view.rows, c.index_size);
  }
  return raw;
}

/// Stores the batch's block keys, and returns each row's blocks. Null means that every row keeps all it sees;
/// `always` selects even then.
template <class Backend>
std::int32_t* index_blocks(const workbench<Backend>& bench, const model_config& c, const attention_weights& w,
                           const layer_state& state, const cut_batch& batch, const activations& in,
                           const op::rotary& turn, bool always) {
  constexpr int scored_rows = 256;  // Bounds the scores, which grow with the context.
  const int shift = state.block_keys.token_shift, budget = c.index_tokens >> shift;
  const int query_width = c.index_heads * c.index_size;
  const bool selects = always || batch.position_limit >> shift > budget;
  op::prepare_heads heads{batch, nullptr, 1, c.index_size, c.index_size, nullptr, c.epsilon, turn};
  auto* queries = selects ? bench.template take<std::uint16_t>(batch.rows, query_width) : nullptr;
  const float* keys = nullptr;
  bench.concurrently(
      [&] {
        if (!selects) return;
        heads.in = bench.project(w.index_query, in);
        heads.heads = c.index_heads;
        heads.gain = w.index_query_gain;
        heads.out = queries;
        bench.backend.run(heads);
      },
      [&] { keys = store_block_keys(bench, c, w, state, batch, in, turn); });

  auto* blocks = selects ? bench.template take<std::int32_t>(batch.rows, budget) : nullptr;
  bench.concurrently(
      [&] {
        if (!selects) return;
        op::select_blocks select{batch, nullptr, c.index_heads, state.block_keys, budget, nullptr, nullptr};
        select.scores = bench.take(std::min(batch.rows, scored_rows), select.score_stride());
        for (int first = 0; first < batch.rows; first += scored_rows) {
          select.batch.info = batch.info + first;
          select.batch.rows = std::min(scored_rows, batch.rows - first);
          select.queries = queries + at(first, query_width);
          select.blocks = blocks + at(first, budget);
          bench.backend.run(select);
        }
      },
      [&] { batch.runs.back().finish(bench.backend, index_history(c, state, batch.runs.back().view, keys)); });
  return blocks;
}

/// `see_blocks`, if not empty, gets the blocks that sparse attention chose, and their number a row.
template <class Backend>
void attention(const workbench<Backend>& bench, const model_config& c, const attention_weights& w,
               const layer_state& state, const cut_batch& batch, const activations& in, const op::rotary& turn,
               float* out, const std::function<void(const std::int32_t*, int)>& see_blocks) {
  const arena::frame frame(bench.scratch);
  const int size = c.head_size, query_stride = c.gated_attention ? 2 * size : size;
  auto* queries = bench.template take<std::uint16_t>(batch.rows, c.heads * size);
  float* raw_queries = nullptr;
  std::int32_t* blocks = nullptr;
  bench.concurrently(
      [&] {
        if (w.index_key) blocks = index_blocks(bench, c, w, state, batch, in, turn, see_blocks || dry_backend<Backend>);
      },
      [&] {
        raw_queries = bench.project(w.query, in);
        op::prepare_heads heads{batch, raw_queries, c.heads, size, query_stride, w.query_gain, c.epsilon, turn};
        heads.scale = c.attention_scale;
        heads.out = queries;
        heads.meets = state.keys.element;
        bench.backend.run(heads);
      },
      [&] { store_keys(bench, c, w, state, batch, in, turn); }, [&] { store_values(bench, c, w, state, batch, in); });
  const int shift = state.block_keys.token_shift, budget = c.index_tokens >> shift;
  if (blocks && see_blocks) see_blocks(blocks, budget);
  const auto mixed = bench.input_for(batch.rows, {w.output});
  const float* gate = c.gated_attention ? raw_queries + size : nullptr;
  op::attend attend{batch,  queries, c.heads, state.keys,   state.values, blocks,
                    budget, shift,   gate,    query_stride, mixed};
  if constexpr (offloading_backend<Backend>) {
    if (blocks && state.cache.lines > 0) {
      op::cache_blocks fill{batch, state.keys, state.values, blocks, budget, shift, state.cache};
      if (state.final_before) fill.batch.info = state.final_before;
      bench.backend.run(fill);
      attend.cache = state.cache;
    }
  }
  bench.run_with_workspace(attend);
  bench.project(w.output, mixed, out);
}

/// Leaves the logits and then their peaks in `host`. A window's cross the link while the rest are computed.
template <class Backend>
void project_logits(const workbench<Backend>& bench, const model_config& c, const projection& w, const activations& in,
                    float* host) {
  const std::int64_t count = at(in.rows, c.vocabulary);
  float* logits = bench.take(in.rows, c.output_width());
  const bool mirrored = bench.backend.processor().gpu() && in.rows <= max_window;
  bench.backend.run(op::linear{w.matrix, in, logits, w.bias, c.logit_scale, mirrored ? host : nullptr});
  bench.backend.run(op::find_peaks{logits, in.rows, c.vocabulary, (mirrored ? host : logits) + count});
  if (!mirrored) bench.copy(host, logits, at(in.rows, c.output_width()));
}

template <class Backend>
void mlp(const workbench<Backend>& bench, const mlp_weights& w, const activations& in, float* out) {
  const arena::frame frame(bench.scratch);
  float *gate = nullptr, *up = nullptr;
  bench.concurrently([&] { gate = bench.project(w.gate, in); }, [&] { up = bench.project(w.up, in); });
  const auto hidden = bench.input_for(in.rows, {w.down});
  bench.backend.run(op::swiglu{gate, up, hidden.columns, hidden});
  bench.project(w.down, hidden, out);
}

}  // namespace moraine::detail
