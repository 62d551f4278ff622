// What one trip through a stage's layers is to do, and what its parts share while it is under way.
#pragma once

#include "moraine/model/blocks/residual.hpp"
#include "moraine/model/bound_model.hpp"
#include "moraine/model/probe.hpp"

namespace moraine::detail {

struct row_range {
  int first, count;
};

struct state_copy {
  int from, to;              ///< Sequences.
  scattered_bytes to_ram{};  ///< In place of `to`, if it has blocks.
};

struct pass_batch {
  row_range rows;
  int position_limit;
  bool one_run;
  std::vector<state_copy> saves{};  ///< Made after the batch, layer by layer.
  bool opens = false;               ///< Its first row is at position 0, and completes no entry of the draft head.
  bool joins = false;               ///< Only a save parts it from the one before, so the two are computed together.
};

/// Which KV pages a pass meets.
struct page_extent {
  int limit = 0;                               ///< Above them all.
  std::vector<row_range> filled{}, written{};  ///< Runs of those that held something before it, and that it changes.
};

/// More than `telling_rows`, so that the tiers take them for a span.
inline constexpr int tail_rows = telling_rows + 1;

/// One trip through a stage's layers. Its rows are described in `host_buffers::rows`.
struct pass {
  int rows = 0;
  std::vector<pass_batch> batches;
  /// Rows whose logits are wanted, at most `logit_batch` at a time. Without the head: every batch, for its residual.
  std::vector<row_range> outputs;
  page_extent pages{};
  /// Nothing reads what the last layer gives for any row before the last `tail_rows`.
  bool only_tail = false;

  // These get the matching `host_buffers`. A pass with one batch and one range of outputs may leave them empty, and
  // see to the buffers before and after. If it is a step, it then never waits, and can be captured in a graph.
  std::function<void(row_range, float*)> load_inputs{}, load_ngrams{}, load_embeddings{};
  std::function<void(row_range, const float*)> take_outputs{};
  std::function<bool()> cancelled{};
  std::function<void(row_info&)> place{};  ///< Fills in where rope puts a row.
  layer_probe* probe = nullptr;
  std::uint64_t state_offset = 0;        ///< Of this stage's part of a state in RAM.
  std::function<void()> after_layers{};  ///< Called once the scratch's annex is free.
};

/// Fills in the host's description of a pass.
inline void describe_rows(const bound_model& model, const pass& work, std::span<const row_info> rows) {
  std::ranges::copy(rows, model.host.rows);
  if (!model.shape.config.has_draft_head()) return;
  const entry_sources& entries = model.host.entries;
  for (const auto& batch : work.batches) {
    const int skipped = batch.opens ? 1 : 0;
    for (int i = 0, row = batch.rows.first; i < batch.rows.count; ++i, ++row) {
      const row_info& own = rows[row];
      entries.rows[row] = {own.position - 1, own.sequence, own.offset - skipped, own.length - skipped, own.tentative};
      if (work.place) work.place(entries.rows[row]);
      entries.places[row] = own.offset == 0 ? own.sequence : model.shape.lengths.sequences + i - 1;
      entries.ones[i] = 1;
    }
  }
}

template <backend Backend>
struct running_pass {
  workbench<Backend> bench;
  const bound_model& model;
  const pass& work;
  row_info* info;  ///< The backend's copy of `host_buffers::rows`.
  residual_rows residual;

  batch_view view_of(const pass_batch& batch) const {
    return {info + batch.rows.first, batch.rows.count, batch.position_limit,
            batch.one_run || model.shape.lengths.sequences == 1};
  }

  /// The wait frees the host's buffer, so the next batch is loaded while this one is computed.
  void upload(const std::function<void(row_range, float*)>& load, row_range rows, float* to, float* from,
              int width) const {
    if (load) load(rows, from);
    bench.copy(to, from, at(rows.count, width));
    if (load) bench.backend.wait();
  }
};

}  // namespace moraine::detail
