// The forward pass: all rows go through one layer, batch by batch, before any goes through the next.
#pragma once

#include "moraine/model/blocks/attention.hpp"
#include "moraine/model/blocks/delta_net.hpp"
#include "moraine/model/blocks/ngrams.hpp"
#include "moraine/model/draft_feed.hpp"
#include "moraine/model/feed_forward.hpp"

namespace moraine::detail {

template <backend Backend>
class forward_pass {
 public:
  forward_pass(Backend& backend, arena& scratch, const bound_model& model, const pass& work)
      : bench_{backend, scratch},
        frame_(scratch),
        model_(model),
        c_(model.shape.config),
        work_(work),
        now_{bench_, model, work, bench_.template take<row_info>(work.rows),
             take_residual(bench_, c_, work.rows, packs())} {}

  /// Returns false if cancelled. Operations may still be under way.
  bool run() const {
    bench_.copy(now_.info, model_.host.rows, work_.rows);
    for (int layer = 0; layer < c_.main_layers(); ++layer) {
      if (work_.cancelled && work_.cancelled()) return false;
      run_layer(layer);
    }
    if (work_.after_layers) work_.after_layers();
    const auto outputs = [&] {
      for (const auto& range : work_.outputs) run_output(range);
    };
    if (!c_.has_draft_head()) return outputs(), true;
    for (const auto& batch : work_.batches) {
      change_floats(
          bench_, c_, now_.residual.slice(c_, batch.rows.first, batch.rows.count),
          [&](const residual_rows& own) { bench_.backend.run(write_back(c_, own, pending_is::block_output)); });
    }
    if (work_.rows <= max_step_rows && !work_.take_outputs) {
      bench_.concurrently(outputs, [&] { feed_draft_head(now_); });
    } else {
      feed_draft_head(now_);
      outputs();
    }
    return true;
  }

 private:
  bool packs() const {
    const auto fused = [&](const layer_weights& w) {
      return fuses(bench_.backend.processor(), c_, w.mixer_read) && fuses(bench_.backend.processor(), c_, w.ffn_read);
    };
    return work_.rows > max_step_rows &&
           std::ranges::all_of(std::span(model_.weights.layers).first(c_.main_layers()), fused);
  }

  pending_is after_layer() const { return feed_forward<Backend>::left_pending(c_); }

  /// The first rows, whose output of this layer nothing reads.
  int skipped_in(int layer) const {
    return work_.only_tail && layer + 1 == c_.main_layers() ? work_.rows - tail_rows : 0;
  }

  void run_layer(int layer) const {
    const arena::frame frame(bench_.scratch);
    const int skipped = skipped_in(layer);
    const feed_forward<Backend> ffn(bench_, model_, layer, work_.rows - skipped, skipped);
    {
      const arena::detour by_batch(
          bench_.scratch);  // These buffers grow with the batch, and those before with the span.
      run_batches(layer, ffn);
      ffn.finish(now_.residual.slice(c_, skipped, work_.rows - skipped));
    }
    if (const auto& experts = ffn.experts(); experts && probing(layer)) {
      work_.probe->experts(c_.first_layer + layer, 0, work_.rows,
                           bench_.download(experts->chosen(), at(work_.rows, c_.experts_used)));
      show(probed::expert_weights, layer, 0, {work_.rows, c_.experts_used, experts->weights()});
    }
    show(probed::ffn_out, layer, 0, {work_.rows, c_.width, now_.residual.pending});
  }

  void run_batches(int layer, const feed_forward<Backend>& ffn) const {
    const arena::frame frame(bench_.scratch);
    const layer_state state = working_state(now_, layer);
    for (auto next = work_.batches.begin(); next != work_.batches.end();) {
      const arena::frame batch_frame(bench_.scratch);
      const auto head =
          std::exchange(next, std::find_if_not(next + 1, work_.batches.end(), std::mem_fn(&pass_batch::joins)));
      const cut_batch batch = join_batches(now_, layer, {head, next});
      const int first = head->rows.first, rows = batch.rows;
      run_mixer(layer, state, batch, {first, rows});
      const int skipped = skipped_in(layer), from = std::max(first, skipped);
      if (from >= first + rows) continue;
      const ffn_inputs in = ffn.add_batch(from - skipped, now_.residual.slice(c_, from, first + rows - from));
      show(probed::ffn_in, layer, first, in.main);
      show(probed::router_in, layer, first, in.router);
      show(probed::dense_in, layer, first, in.dense);
    }
    write_home(now_, layer, state);
  }

  void run_mixer(int layer, const layer_state& state, const cut_batch& batch, row_range place) const {
    const arena::frame frame(bench_.scratch);
    const layer_config& own = c_.layers[layer];
    const auto& w = model_.weights.layers[layer];
    const auto residual = now_.residual.slice(c_, place.first, place.count);
    auto pending = after_layer();
    if (layer == 0) {
      const auto load = [&](float* to) {
        now_.upload(work_.load_inputs, place, to, model_.host.inputs, c_.input_width());
      };
      pending = c_.first_layer == 0 ? pending_is::embedding : pending_is::nothing;
      if (c_.first_layer == 0) {
        load(residual.pending);
      } else {
        change_floats(bench_, c_, residual, [&](const residual_rows& floats) { load(floats.streams); });
      }
    }
    if (own.ngrams) {
      change_floats(bench_, c_, residual, [&](const residual_rows& floats) {
        float* rows = bench_.take(batch.rows, c_.ngrams.width());
        now_.upload(work_.load_ngrams, place, rows, model_.host.ngrams, c_.ngrams.width());
        bench_.backend.run(write_back(c_, floats, std::exchange(pending, pending_is::nothing)));
        add_ngrams(bench_, c_, w.ngrams, state, batch, rows, floats.streams);
      });
    }

    const auto& d = w.delta;
    const auto& a = w.attention;
    const auto in = own.recurrent()
                        ? bench_.input_for(batch.rows, {d.qkv, d.gate, d.alpha, d.beta})
                        : bench_.input_for(batch.rows, {a.query, a.key, a.value, a.index_query, a.index_key});
    read_residual(bench_, c_, w.mixer_read, residual, pending, in);
    show(probed::mixer_in, layer, place.first, in);
    if (own.recurrent()) {
      delta_net(bench_, c_, d, state, batch, in, residual.pending);
    } else if (place.first + place.count <= skipped_in(layer)) {
      store_attended(bench_, c_, own.attention, a, state, batch, in);
    } else {
      attention(bench_, c_, own.attention, a, state, batch, in, residual.pending, block_viewer(layer, place));
    }
    show(probed::mixer_out, layer, place.first, {batch.rows, c_.width, residual.pending});
  }

  void run_output(row_range range) const {
    const arena::frame frame(bench_.scratch);
    const auto& w = model_.weights;
    const auto residual = in_floats(bench_, c_, now_.residual.slice(c_, range.first, range.count));
    if (c_.has_head) {
      const auto in = bench_.input_for(range.count, {w.output});
      read_residual(bench_, c_, w.output_read, residual, c_.has_draft_head() ? pending_is::nothing : after_layer(), in);
      project_logits(bench_, c_, w.output, in, model_.host.outputs);
    } else {
      bench_.backend.run(write_back(c_, residual, after_layer()));
      bench_.copy(model_.host.outputs, residual.streams, at(range.count, c_.output_width()));
    }
    if (!work_.take_outputs) return;
    bench_.backend.wait();
    work_.take_outputs(range, model_.host.outputs);
  }

  bool probing(int layer) const { return work_.probe && work_.probe->wants(c_.first_layer + layer); }

  void show(probed what, int layer, int first_row, const activations& values) const {
    if (probing(layer) && values.rows > 0)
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
  running_pass<Backend> now_;
};

}  // namespace moraine::detail
