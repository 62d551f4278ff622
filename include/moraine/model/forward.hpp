// The forward pass: all rows go through one layer, batch by batch, before any goes through the next.
#pragma once

#include <optional>

#include "moraine/model/draft_head.hpp"
#include "moraine/model/experts.hpp"
#include "moraine/model/probe.hpp"

namespace moraine::detail {

/// What decides the memory of some consecutive layers on one processor.
struct stage_shape {
  model_config config;
  target processor;
  sequence_limits lengths;
  pass_limits limits;
  bool offloads = false;       ///< A GPU that lacks some experts.
  bool deterministic = false;  ///< And computes them all itself.
};

/// Everything about a stage that has an address, in the order in which it is laid out.
struct bound_model {
  const stage_shape& shape;
  model_weights weights;
  std::uint64_t dense_bytes;
  sequence_buffers sequences;
  draft_buffers drafts;
  expert_places places;
  std::byte* landing = nullptr;  ///< For missed experts that get no cache slot and may not go to the CPU.
  host_buffers host;

  bound_model(const gguf::model& file, const stage_shape& of, arena& memory, arena& host_memory)
      : shape(of),
        weights(bind_weights(file, of.config, of.processor, memory)),
        dense_bytes(memory.used()),
        sequences(memory, host_memory, of.config, of.lengths),
        drafts(memory, of.config, sequences, of.lengths.sequences),
        places{memory.take<const std::byte*>(of.config.all_experts()), of.offloads},
        host(host_memory, of.config, of.lengths, of.limits, of.offloads) {
    if (of.offloads && of.deterministic)
      landing = memory.take<std::byte>(window_experts(of.config) * largest_expert(weights.experts));
  }
};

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

/// One trip through a stage's layers. Its rows are described in `host_buffers::rows`.
struct pass {
  int rows = 0;
  std::vector<pass_batch> batches;
  /// Rows whose logits are wanted, at most `logit_batch` at a time. Without the head: every batch, for its residual.
  std::vector<row_range> outputs;
  page_extent pages{};

  // These get the matching `host_buffers`. A pass with one batch and one range of outputs may leave them empty, and
  // see to the buffers before and after. If it is a window, it then never waits, and can be captured in a graph.
  std::function<void(row_range, float*)> load_inputs{}, load_ngrams{}, load_embeddings{};
  std::function<void(row_range, const float*)> take_outputs{};
  std::function<bool()> cancelled{};
  layer_probe* probe = nullptr;
  std::uint64_t state_offset = 0;  ///< Of this stage's part of a state in RAM.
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
      entries.places[row] = own.offset == 0 ? own.sequence : model.shape.lengths.sequences + i - 1;
      entries.ones[i] = 1;
    }
  }
}

template <backend Backend>
class forward_pass {
 public:
  forward_pass(Backend& backend, arena& scratch, const bound_model& model, const pass& work)
      : bench_{backend, scratch},
        frame_(scratch),
        model_(model),
        c_(model.shape.config),
        work_(work),
        info_(bench_.template take<row_info>(work.rows)),
        residual_{work.rows, bench_.take(work.rows, c_.streams * c_.width), bench_.take(work.rows, c_.width),
                  c_.stream_rank > 0 ? bench_.take(work.rows, c_.streams) : nullptr} {}

  /// Returns false if cancelled. Operations may still be under way.
  bool run() const {
    bench_.copy(info_, model_.host.rows, work_.rows);
    for (int layer = 0; layer < c_.main_layers(); ++layer) {
      if (work_.cancelled && work_.cancelled()) return false;
      run_layer(layer);
    }
    const auto outputs = [&] {
      for (const auto& range : work_.outputs) run_output(range);
    };
    if (!c_.has_draft_head()) return outputs(), true;
    bench_.backend.run(write_back(c_, residual_, pending_is::block_output));
    if (work_.rows <= max_window && !work_.take_outputs) {
      bench_.concurrently(outputs, [&] { inform_draft_head(); });
    } else {
      inform_draft_head();
      outputs();
    }
    return true;
  }

 private:
  void run_layer(int layer) const {
    const arena::frame frame(bench_.scratch);
    std::optional<routed_experts<Backend>> experts;
    if (c_.experts > 0) {
      experts.emplace(bench_, c_, model_.weights, model_.places, model_.host, model_.shape.limits, layer, work_.rows);
    }
    run_batches(layer, experts);
    if (experts) experts->finish(residual_.pending);
    if (experts && probing(layer)) {
      work_.probe->experts(c_.first_layer + layer, 0, work_.rows,
                           bench_.download(experts->chosen(), at(work_.rows, c_.experts_used)));
      show(probed::expert_weights, layer, 0, {work_.rows, c_.experts_used, experts->weights()});
    }
    show(probed::ffn_out, layer, 0, {work_.rows, c_.width, residual_.pending});
  }

  void run_batches(int layer, const std::optional<routed_experts<Backend>>& experts) const {
    const arena::frame frame(bench_.scratch);
    const auto& w = model_.weights.layers[layer];
    const layer_state state = state_for(layer);
    for (auto next = work_.batches.begin(); next != work_.batches.end();) {
      const arena::frame batch_frame(bench_.scratch);
      const auto head =
          std::exchange(next, std::find_if_not(next + 1, work_.batches.end(), std::mem_fn(&pass_batch::joins)));
      const cut_batch batch = joined(layer, {head, next});
      const int first = head->rows.first, rows = batch.rows;
      const auto residual = residual_.slice(c_, first, rows);
      run_mixer(layer, state, batch, {first, rows});
      const auto in = experts ? experts->input(first, rows) : bench_.input_for(rows, {w.mlp.gate, w.mlp.up});
      read_residual(bench_, c_, w.ffn_read, residual, pending_is::block_output, in);
      show(probed::ffn_in, layer, first, in);
      if (experts) {
        experts->add_batch(first, in, residual.pending);
      } else {
        mlp(bench_, w.mlp, in, residual.pending);
      }
    }
    write_home(state.keys, model_.sequences.layers[layer].keys);
    write_home(state.values, model_.sequences.layers[layer].values);
  }

  batch_view view_of(const pass_batch& batch) const {
    return {info_ + batch.rows.first, batch.rows.count, batch.position_limit, batch.one_run};
  }

  cut_batch joined(int layer, std::span<const pass_batch> parts) const {
    cut_batch whole{{view_of(parts[0]).info, 0, parts.back().position_limit, parts[0].one_run}, {}};
    for (const pass_batch& each : parts) {
      whole.runs.push_back({view_of(each), whole.rows, [&, layer](state_view part) { save_state(layer, each, part); }});
      whole.rows += each.rows.count;
    }
    return whole;
  }

  void run_mixer(int layer, const layer_state& state, const cut_batch& batch, row_range place) const {
    const arena::frame frame(bench_.scratch);
    const auto& w = model_.weights.layers[layer];
    const auto residual = residual_.slice(c_, place.first, place.count);
    auto pending = pending_is::block_output;
    if (layer == 0) {
      const bool embeds = c_.first_layer == 0;
      pending = embeds ? pending_is::embedding : pending_is::nothing;
      upload(work_.load_inputs, place, embeds ? residual.pending : residual.streams, model_.host.inputs,
             c_.input_width());
    }
    if (c_.layers[layer].ngrams) {
      const arena::frame ngram_frame(bench_.scratch);
      float* rows = bench_.take(batch.rows, c_.ngrams.width());
      upload(work_.load_ngrams, place, rows, model_.host.ngrams, c_.ngrams.width());
      bench_.backend.run(write_back(c_, residual, std::exchange(pending, pending_is::nothing)));
      add_ngrams(bench_, c_, w.ngrams, state, batch, rows, residual.streams);
    }

    const auto& d = w.delta;
    const auto& a = w.attention;
    const auto in = d.qkv ? bench_.input_for(batch.rows, {d.qkv, d.gate, d.alpha, d.beta})
                          : bench_.input_for(batch.rows, {a.query, a.key, a.value, a.index_query, a.index_key});
    read_residual(bench_, c_, w.mixer_read, residual, pending, in);
    show(probed::mixer_in, layer, place.first, in);
    if (d.qkv) {
      delta_net(bench_, c_, d, state, batch, in, residual.pending);
    } else {
      const op::rotary turn = rotary_of(c_, model_.weights);
      attention(bench_, c_, a, state, batch, in, turn, residual.pending, block_viewer(layer, place));
    }
    show(probed::mixer_out, layer, place.first, {batch.rows, c_.width, residual.pending});
  }

  /// Every pass does this, so the head is never behind, whether or not it drafts.
  void inform_draft_head() const {
    const arena::frame frame(bench_.scratch);
    const int layer = c_.main_layers();
    const layer_state state = state_for(layer);
    for (const auto& batch : work_.batches) {
      inform_draft_head(state, batch);
      for (const state_view part : state.recurrent()) save_state(layer, batch, part);
    }
    write_home(state.keys, model_.sequences.layers[layer].keys);
    write_home(state.values, model_.sequences.layers[layer].values);
  }

  void inform_draft_head(const layer_state& state, const pass_batch& batch) const {
    const arena::frame frame(bench_.scratch);
    const int all = c_.streams * c_.width;
    const batch_view view = view_of(batch);
    float *left = residual_.streams + at(batch.rows.first, all), *trace = state.trace_for(view).left;
    if (c_.stream_rank == 0) {  // Such heads read the model's last norm.
      const activations normed{view.rows, all, trace ? trace : bench_.take(view.rows, all)};
      bench_.backend.run(plain_norm(c_, left, model_.weights.output_read.gain, normed));
      left = normed.values;
    } else if (trace) {
      bench_.copy(trace, left, at(view.rows, all));
    }
    const int skipped = batch.opens ? 1 : 0, first = batch.rows.first + skipped, rows = view.rows - skipped;
    if (rows > 0) {
      const residual_rows entries{rows, bench_.take(rows, all), bench_.take(rows, c_.width),
                                  c_.stream_rank > 0 ? bench_.take(rows, c_.streams) : nullptr};
      upload(work_.load_embeddings, {first, rows}, entries.pending, model_.host.embeddings, c_.width);
      const entry_sources& host = model_.host.entries;
      store_draft_entries(bench_, c_, model_.weights, state, {nullptr, rows, view.position_limit, view.one_run},
                          {host.rows + first, host.places + first, host.ones}, left, entries,
                          model_.shape.lengths.sequences);
    }
    bench_.backend.run(op::keep_history{view, left, state.last_left, all, 1});
  }

  void save_state(int layer, const pass_batch& after, state_view part) const {
    if (part.size == 0 || after.saves.empty()) return;
    std::uint64_t offset = work_.state_offset + model_.sequences.bytes(layer).state;
    for (const state_view earlier : model_.sequences.layers[layer].recurrent()) {
      if (earlier.data == part.data && earlier.size > 0) break;
      offset += earlier.size * sizeof(float);
    }
    for (const state_copy& save : after.saves) {
      if (save.to_ram.blocks.empty()) {
        bench_.copy(part.of(save.to), part.of(save.from), part.size);
        continue;
      }
      const auto* from = reinterpret_cast<const std::byte*>(part.of(save.from));
      save.to_ram.for_range(offset, part.size * sizeof(float),
                            [&](std::byte* to, auto done, auto count) { bench_.backend.copy(to, from + done, count); });
    }
  }

  /// A span works on a copy in VRAM of KV that lives in RAM: it reads each page many times.
  layer_state state_for(int layer) const {
    layer_state state = model_.sequences.layers[layer];
    if (state.cache.lines == 0 || work_.rows <= max_window) return state;
    state.cache = {};
    for (auto* pages : {&state.keys, &state.values}) {
      const std::byte* home =
          std::exchange(pages->data, bench_.template take<std::byte>(work_.pages.limit, pages->page_bytes()));
      copy_pages(pages->data, home, pages->page_bytes(), work_.pages.filled);
    }
    return state;
  }

  void write_home(const paged_view& used, const paged_view& home) const {
    if (used.data != home.data) copy_pages(home.data, used.data, home.page_bytes(), work_.pages.written);
  }

  void copy_pages(std::byte* to, const std::byte* from, std::int64_t bytes, const std::vector<row_range>& runs) const {
    for (const auto [first, count] : runs) bench_.copy(to + first * bytes, from + first * bytes, count * bytes);
  }

  void run_output(row_range range) const {
    const arena::frame frame(bench_.scratch);
    const auto& w = model_.weights;
    const auto residual = residual_.slice(c_, range.first, range.count);
    if (c_.has_head) {
      const auto in = bench_.input_for(range.count, {w.output});
      read_residual(bench_, c_, w.output_read, residual,
                    c_.has_draft_head() ? pending_is::nothing : pending_is::block_output, in);
      project_logits(bench_, c_, w.output, in, model_.host.outputs);
    } else {
      bench_.backend.run(write_back(c_, residual, pending_is::block_output));
      bench_.copy(model_.host.outputs, residual.streams, at(range.count, c_.output_width()));
    }
    if (!work_.take_outputs) return;
    bench_.backend.wait();
    work_.take_outputs(range, model_.host.outputs);
  }

  /// The wait frees the host's buffer, so the next batch is loaded while this one is computed.
  void upload(const std::function<void(row_range, float*)>& load, row_range rows, float* to, float* from,
              int width) const {
    if (load) load(rows, from);
    bench_.copy(to, from, at(rows.count, width));
    if (load) bench_.backend.wait();
  }

  bool probing(int layer) const { return work_.probe && work_.probe->wants(c_.first_layer + layer); }

  void show(probed what, int layer, int first_row, const activations& values) const {
    if (probing(layer))
      work_.probe->values(what, c_.first_layer + layer, first_row, values.rows, bench_.download(values));
  }

  std::function<void(const std::int32_t*, int)> block_viewer(int layer, row_range rows) const {
    if (!probing(layer)) return {};
    return [=, this](const std::int32_t* blocks, int budget) {
      work_.probe->blocks(c_.first_layer + layer, rows.first, rows.count,
                          bench_.download(blocks, at(rows.count, budget)));
    };
  }

  workbench<Backend> bench_;
  arena::frame frame_;
  const bound_model& model_;
  const model_config& c_;
  const pass& work_;
  row_info* info_;
  residual_rows residual_;
};

}  // namespace moraine::detail
