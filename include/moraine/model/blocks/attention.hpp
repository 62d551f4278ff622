// Attention over a paged KV cache: dense, within a window, or over the blocks that an indexer selects.
#pragma once

#include "moraine/model/blocks/window.hpp"

namespace moraine::detail {

inline op::keep_history index_history(const model_config& c, const layer_state& state, const batch_view& batch,
                                      const float* keys) {
  return {batch, keys, state.index_history, c.index_size, (1 << state.block_keys.token_shift) - 1};
}

inline op::prepare_heads value_heads(const model_config& c, const attention_config& a, const layer_state& state,
                                     const batch_view& batch, const float* raw) {
  op::prepare_heads heads{batch, raw, a.kv_heads, a.head_size, a.head_size, nullptr, c.epsilon};
  heads.pages = state.values;
  heads.always_norms = a.value_norm;
  return heads;
}

/// And the values, if they have no matrix of their own.
template <class Backend>
void store_keys(const workbench<Backend>& bench, const model_config& c, const attention_config& a,
                const attention_weights& w, const layer_state& state, const batch_view& batch, const activations& in) {
  const float* raw = bench.project(w.key, in);
  bench.backend.run(op::prepare_heads{batch, raw, a.kv_heads, a.head_size, a.head_size, w.key_gain, c.epsilon, w.turn,
                                      1, nullptr, state.keys});
  if (a.keys_as_values) bench.backend.run(value_heads(c, a, state, batch, raw));
}

template <class Backend>
void store_values(const workbench<Backend>& bench, const model_config& c, const attention_config& a,
                  const attention_weights& w, const layer_state& state, const batch_view& batch,
                  const activations& in) {
  if (!a.keys_as_values) bench.backend.run(value_heads(c, a, state, batch, bench.project(w.value, in)));
}

/// Returns the raw keys of the last run, which have yet to enter the history.
template <class Backend>
const float* store_block_keys(const workbench<Backend>& bench, const model_config& c, const attention_weights& w,
                              const layer_state& state, const cut_batch& batch, const activations& in) {
  const float* raw = project_traced(bench, w.index_key, in, state.trace_for(batch).index_keys);
  for (const batch_run& run : batch.runs) {
    bench.backend.run(op::prepare_heads{run.view, raw, 1, c.index_size, c.index_size, w.index_key_gain, c.epsilon,
                                        w.turn, 1, nullptr, state.block_keys, state.index_history});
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
                           const layer_state& state, const cut_batch& batch, const activations& in, bool always) {
  constexpr int scored_rows = 256;  // Bounds the scores, which grow with the context.
  const int shift = state.block_keys.token_shift, budget = c.index_tokens >> shift;
  const int query_width = c.index_heads * c.index_size;
  const bool selects = always || batch.position_limit >> shift > budget;
  op::prepare_heads heads{batch, nullptr, 1, c.index_size, c.index_size, nullptr, c.epsilon, w.turn};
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
      [&] { keys = store_block_keys(bench, c, w, state, batch, in); });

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

/// Leaves what later rows need of a batch whose own output is not wanted.
template <class Backend>
void store_attended(const workbench<Backend>& bench, const model_config& c, const attention_config& a,
                    const attention_weights& w, const layer_state& home, const cut_batch& batch,
                    const activations& in) {
  const arena::frame frame(bench.scratch);
  const window_pages<Backend> window(bench, home, batch);
  const layer_state& state = window.state();
  if (w.index_key) {
    const batch_run& last = batch.runs.back();
    last.finish(bench.backend, index_history(c, state, last.view, store_block_keys(bench, c, w, state, batch, in)));
  }
  store_keys(bench, c, a, w, state, batch, in);
  store_values(bench, c, a, w, state, batch, in);
  window.finish();
}

/// `see_blocks`, if not empty, gets the blocks that sparse attention chose, and their number a row.
template <class Backend>
void attention(const workbench<Backend>& bench, const model_config& c, const attention_config& a,
               const attention_weights& w, const layer_state& home, const cut_batch& batch, const activations& in,
               float* out, const std::function<void(const std::int32_t*, int)>& see_blocks) {
  const arena::frame frame(bench.scratch);
  const window_pages<Backend> window(bench, home, batch);
  const layer_state& state = window.state();
  const int size = a.head_size, query_stride = a.gated ? 2 * size : size;
  auto* queries = bench.template take<std::uint16_t>(batch.rows, a.heads * size);
  float* raw_queries = nullptr;
  std::int32_t* blocks = nullptr;
  bench.concurrently(
      [&] {
        if (w.index_key) blocks = index_blocks(bench, c, w, state, batch, in, see_blocks || dry_backend<Backend>);
      },
      [&] {
        raw_queries = bench.project(w.query, in);
        op::prepare_heads heads{batch, raw_queries, a.heads, size, query_stride, w.query_gain, c.epsilon, w.turn};
        heads.scale = a.scale;
        heads.out = queries;
        heads.meets = state.keys.element;
        bench.backend.run(heads);
      },
      [&] { store_keys(bench, c, a, w, state, batch, in); }, [&] { store_values(bench, c, a, w, state, batch, in); });
  const int shift = state.block_keys.token_shift, budget = c.index_tokens >> shift;
  if (blocks && see_blocks) see_blocks(blocks, budget);
  const auto mixed = bench.input_for(batch.rows, {w.output});
  const float* gate = a.gated ? raw_queries + size : nullptr;
  op::attend attend{batch,  queries, a.heads, state.keys,   state.values, blocks,
                    budget, shift,   gate,    query_stride, mixed};
  attend.variant.sinks = w.sinks;
  if (a.slides) attend.variant.sliding_window = c.window;
  if constexpr (offloading_backend<Backend>) {
    if (blocks && state.cache.lines > 0) {
      op::cache_blocks fill{batch, state.keys, state.values, blocks, budget, shift, state.cache};
      if (state.final_before) fill.batch.info = state.final_before;
      bench.backend.run(fill);
      attend.cache = state.cache;
    }
  }
  bench.run_with_workspace(attend);
  window.finish();
  bench.project(w.output, mixed, out);
}

}  // namespace moraine::detail
