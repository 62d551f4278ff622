// Hands the rows of a pass to the draft head.
#pragma once

#include "moraine/model/draft_head.hpp"
#include "moraine/model/kv_copies.hpp"
#include "moraine/model/state_saves.hpp"

namespace moraine::detail {

template <backend Backend>
void feed_draft_batch(const running_pass<Backend>& now, const layer_state& state, const pass_batch& batch) {
  const model_config& c = now.model.shape.config;
  const arena::frame frame(now.bench.scratch);
  const int all = c.streams * c.width;
  const batch_view view = now.view_of(batch);
  float* left = in_floats(now.bench, c, now.residual.slice(c, batch.rows.first, view.rows)).streams;
  float* trace = state.trace_for(view).left;
  if (c.stream_rank == 0) {  // Such heads read the model's last norm.
    const activations normed{view.rows, all, trace ? trace : now.bench.take(view.rows, all)};
    now.bench.backend.run(plain_norm(c, left, now.model.weights.output_read.gain, normed));
    left = normed.values;
  } else if (trace) {
    now.bench.copy(trace, left, at(view.rows, all));
  }
  const int skipped = batch.opens ? 1 : 0, first = batch.rows.first + skipped, rows = view.rows - skipped;
  if (rows > 0) {
    const residual_rows entries = take_residual(now.bench, c, rows);
    now.upload(now.work.load_embeddings, {first, rows}, entries.pending, now.model.host.embeddings, c.width);
    const entry_sources& host = now.model.host.entries;
    store_draft_entries(now.bench, c, now.model.weights, state, {nullptr, rows, view.position_limit, view.one_run},
                        {host.rows + first, host.places + first, host.ones}, left, entries,
                        now.model.shape.lengths.sequences);
  }
  now.bench.backend.run(op::keep_history{view, left, state.last_left, all, 1});
}

/// Every pass does this, so the head is never behind, whether or not it drafts. Nothing may be pending.
template <backend Backend>
void feed_draft_head(const running_pass<Backend>& now) {
  const arena::frame frame(now.bench.scratch);
  const int layer = now.model.shape.config.main_layers();
  const layer_state state = working_state(now, layer);
  for (const auto& batch : now.work.batches) {
    feed_draft_batch(now, state, batch);
    for (const state_view part : state.recurrent()) save_state(now, layer, batch, part);
  }
  write_home(now, layer, state);
}

}  // namespace moraine::detail
