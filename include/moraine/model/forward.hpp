// The forward pass: all rows go through one layer, batch by batch, before any goes through the next.
#pragma once

#include <optional>

#include "moraine/model/experts.hpp"
#include "moraine/model/probe.hpp"

namespace moraine::detail {

/// Everything about a model that has an address, in the order in which it is laid out.
struct bound_model {
  const model_config& config;
  pass_limits limits;
  model_weights weights;
  std::uint64_t dense_bytes;
  sequence_buffers sequences;
  expert_places places;
  host_buffers host;

  /// If `offloads`, the owner must fill in `places.in_ram`.
  bound_model(const gguf::model& file, const model_config& c, target processor, sequence_limits lengths,
              pass_limits sizes, bool offloads, arena& memory, arena& host_memory)
      : config(c),
        limits(sizes),
        weights(bind_weights(file, c, processor, memory)),
        dense_bytes(memory.used()),
        sequences(memory, c, lengths),
        places{memory.take<const std::byte*>(at(c.layer_count(), c.experts)),
               std::vector<const std::byte*>(offloads ? c.layer_count() : 0)},
        host(host_memory, c, lengths, sizes, offloads) {}
};

struct row_range {
  int first, count;
};

struct state_copy {
  int from, to;  ///< Sequences.
};

struct pass_batch {
  row_range rows;
  int position_limit;
  bool one_run;
  std::vector<state_copy> saves{};  ///< Made after the batch, layer by layer.
};

/// One trip through the layers. Its rows are described in `host_buffers::rows`.
struct pass {
  int rows = 0;
  std::vector<pass_batch> batches;
  std::vector<row_range> logits;  ///< Each of at most `logit_batch` rows.

  // These write and read `host_buffers`. A pass with one batch and one range of logits may leave them empty, and see
  // to the buffers before and after. If it is a window, it then never waits, and can be captured in a graph.
  std::function<void(row_range)> load_embeddings{}, load_ngrams{}, take_logits{};
  std::function<bool()> cancelled{};
  layer_probe* probe = nullptr;
};

template <backend Backend>
class forward_pass {
 public:
  forward_pass(Backend& backend, arena& scratch, const bound_model& model, const pass& work)
      : bench_{backend, scratch},
        frame_(scratch),
        model_(model),
        c_(model.config),
        work_(work),
        info_(bench_.template take<row_info>(work.rows)),
        residual_{work.rows, bench_.take(work.rows, c_.streams * c_.width), bench_.take(work.rows, c_.width),
                  c_.stream_rank > 0 ? bench_.take(work.rows, c_.streams) : nullptr} {}

  /// Returns false if cancelled. Operations may still be under way.
  bool run() const {
    bench_.copy(info_, model_.host.rows, work_.rows);
    for (int layer = 0; layer < c_.layer_count(); ++layer) {
      if (work_.cancelled && work_.cancelled()) return false;
      run_layer(layer);
    }
    for (const auto& range : work_.logits) run_head(range);
    return true;
  }

 private:
  void run_layer(int layer) const {
    const arena::frame frame(bench_.scratch);
    const auto& w = model_.weights.layers[layer];
    std::optional<routed_experts<Backend>> experts;
    if (c_.experts > 0) {
      experts.emplace(bench_, c_, model_.weights, model_.places, model_.host, layer, work_.rows);
    }
    for (const auto& batch : work_.batches) {
      const arena::frame batch_frame(bench_.scratch);
      const auto [first, rows] = batch.rows;
      const auto residual = residual_.slice(c_, first, rows);
      run_mixer(layer, batch, residual);
      const auto in = experts ? experts->input().slice(first, rows) : bench_.input_for(rows, {w.mlp.gate, w.mlp.up});
      read_residual(bench_, c_, w.ffn_read, residual, pending_is::block_output, in);
      show(probed::ffn_in, layer, batch.rows.first, in);
      if (experts) {
        experts->add_batch(first, rows, residual.pending);
      } else {
        mlp(bench_, w.mlp, in, residual.pending);
      }
    }
    if (experts) experts->finish(residual_.pending, model_.limits);
    if (experts && probing()) {
      work_.probe->experts(layer, 0, work_.rows, bench_.download(experts->chosen(), at(work_.rows, c_.experts_used)));
      show(probed::expert_weights, layer, 0, {work_.rows, c_.experts_used, experts->weights()});
    }
    show(probed::ffn_out, layer, 0, {work_.rows, c_.width, residual_.pending});
  }

  void run_mixer(int layer, const pass_batch& batch, const residual_rows& residual) const {
    const arena::frame frame(bench_.scratch);
    const auto& w = model_.weights.layers[layer];
    const auto& state = model_.sequences.layers[layer];
    const batch_view view{info_ + batch.rows.first, batch.rows.count, batch.position_limit, batch.one_run};
    auto pending = layer == 0 ? pending_is::embedding : pending_is::block_output;
    if (layer == 0) upload(work_.load_embeddings, batch.rows, residual.pending, model_.host.embeddings, c_.width);
    if (c_.layers[layer].ngrams) {
      const arena::frame ngram_frame(bench_.scratch);
      float* rows = bench_.take(view.rows, c_.ngrams.width());
      upload(work_.load_ngrams, batch.rows, rows, model_.host.ngrams, c_.ngrams.width());
      bench_.backend.run(write_back(c_, residual, std::exchange(pending, pending_is::nothing)));
      add_ngrams(bench_, c_, w.ngrams, state, view, rows, residual.streams);
    }

    const auto& d = w.delta;
    const auto& a = w.attention;
    const auto in = d.qkv ? bench_.input_for(view.rows, {d.qkv, d.gate, d.alpha, d.beta})
                          : bench_.input_for(view.rows, {a.query, a.key, a.value, a.index_query, a.index_key});
    read_residual(bench_, c_, w.mixer_read, residual, pending, in);
    show(probed::mixer_in, layer, batch.rows.first, in);
    if (d.qkv) {
      delta_net(bench_, c_, d, state, view, in, residual.pending);
    } else {
      const op::rotary turn{model_.weights.rope_frequencies, c_.rope.pairs, c_.rope.adjacent, rope_magnitude(c_.rope)};
      attention(bench_, c_, a, state, view, in, turn, residual.pending, block_viewer(layer, batch.rows));
    }
    show(probed::mixer_out, layer, batch.rows.first, {view.rows, c_.width, residual.pending});

    for (const auto& save : batch.saves) {
      for (const auto& part : state.recurrent()) bench_.copy(part.of(save.to), part.of(save.from), part.size);
    }
  }

  void run_head(row_range range) const {
    const arena::frame frame(bench_.scratch);
    const auto& w = model_.weights;
    const auto in = bench_.input_for(range.count, {w.output});
    read_residual(bench_, c_, w.output_read, residual_.slice(c_, range.first, range.count), pending_is::block_output,
                  in);
    float* logits = bench_.take(range.count, c_.vocabulary);
    bench_.project(w.output, in, logits, c_.logit_scale);
    bench_.copy(model_.host.logits, logits, at(range.count, c_.vocabulary));
    if (!work_.take_logits) return;
    bench_.backend.wait();
    work_.take_logits(range);
  }

  /// The wait frees the host's buffer, so the next batch is loaded while this one is computed.
  void upload(const std::function<void(row_range)>& load, row_range rows, float* to, const float* from,
              int width) const {
    if (load) load(rows);
    bench_.copy(to, from, at(rows.count, width));
    if (load) bench_.backend.wait();
  }

  bool probing() const { return work_.probe != nullptr; }

  void show(probed what, int layer, int first_row, const activations& values) const {
    if (probing()) work_.probe->values(what, layer, first_row, values.rows, bench_.download(values));
  }

  std::function<void(const std::int32_t*, int)> block_viewer(int layer, row_range rows) const {
    if (!probing()) return {};
    return [=, this](const std::int32_t* blocks, int budget) {
      work_.probe->blocks(layer, rows.first, rows.count, bench_.download(blocks, at(rows.count, budget)));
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
