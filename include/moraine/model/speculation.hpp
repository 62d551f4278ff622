// The two small passes around a step with drafts: the draft head's before it, and the replay after it.
// Like a step, neither waits on a GPU, and their launches depend only on the number of rows.
#pragma once

#include "moraine/model/forward.hpp"

namespace moraine::detail {

/// Adds one entry to each of `rows` sequences, and leaves its logits in `host.outputs`. It reads `drafts.left` and
/// `host.embeddings`. `host.rows` has the entries, and then the same with runs that begin at the first guess.
template <backend Backend>
void draft_pass(Backend& backend, arena& scratch, const bound_model& model, int rows, int position_limit,
                bool common_only = false) {
  const arena::frame frame(scratch);
  const workbench<Backend> bench{backend, scratch};
  const auto& c = model.shape.config;
  const auto& weights = model.weights;
  auto* info = bench.template take<row_info>(2, rows);
  const residual_rows r{rows, model.drafts.left, bench.take(rows, c.width),
                        c.stream_rank > 0 ? bench.take(rows, c.streams) : nullptr};
  bench.copy(info, model.host.rows, at(2, rows));
  bench.copy(r.pending, model.host.embeddings, at(rows, c.width));

  layer_state state = model.sequences.layers.back();
  state.index_history = model.drafts.index_history;
  state.final_before = info + rows;
  attention(bench, c, c.layers.back().attention, weights.layers.back().attention, state, {{info, rows, position_limit}},
            enter_draft_head(bench, c, weights, r), r.pending, {});
  const feed_forward<Backend> ffn(bench, model, c.main_layers(), rows);
  ffn.add_batch(0, r);
  ffn.finish(r);

  const auto in = bench.input_for(rows, {weights.output});
  read_residual(bench, c, weights.draft.output_read, r, pending_is::block_output, in);
  if (c.stream_rank == 0)
    backend.run(plain_norm(c, r.streams, weights.draft.output_read.gain, {rows, c.width, r.streams}));
  projection output = weights.output;
  if (common_only) output.matrix.rows = model.shape.common_tokens();
  project_logits(bench, c, output, in, model.host.outputs);
}

/// Takes the last step's rows that `host.kept` names into their sequences' histories and recurrent states.
template <backend Backend>
void replay_pass(Backend& backend, arena& scratch, const bound_model& model, int rows) {
  const arena::frame frame(scratch);
  const workbench<Backend> bench{backend, scratch};
  const auto& c = model.shape.config;
  auto* info = bench.template take<row_info>(rows);
  bench.copy(info, model.host.kept, rows);
  const batch_view batch{info, rows, model.shape.lengths.context, model.shape.lengths.sequences == 1};
  const auto replay = [&](int layer) {
    const layer_state& state = model.sequences.layers[layer];
    const step_trace& trace = state.trace;
    if (trace.delta) {
      const delta_weights& w = model.weights.layers[layer].delta;
      if (bench.run_fused(op::delta_step{delta_inputs(c, w, state, batch, trace), state.delta, {}})) {
        backend.run(delta_history(c, state, batch, trace.delta));
      } else {
        delta_runs(bench, c, w, state, {batch}, trace);
      }
    }
    if (trace.ngrams) backend.run(ngram_history(c, state, batch, trace.ngrams));
    if (trace.index_keys) backend.run(index_history(c, state, batch, trace.index_keys));
    if (trace.left) backend.run(op::keep_history{batch, trace.left, state.last_left, c.streams * c.width, 1});
  };
  // One layer's kernels fill only part of a GPU.
  constexpr int branches = 5;
  const auto branch = [&](int first) {
    return [&, first] {
      for (int layer = first; layer < c.layer_count(); layer += branches) replay(layer);
    };
  };
  bench.concurrently(branch(0), branch(1), branch(2), branch(3), branch(4));
}

}  // namespace moraine::detail
