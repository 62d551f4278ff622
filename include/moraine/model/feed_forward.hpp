// The second half of a layer: a dense FFN, or routed experts with or without a shared one, or both side by side.
#pragma once

#include <optional>

#include "moraine/model/blocks/residual.hpp"
#include "moraine/model/bound_model.hpp"

namespace moraine::detail {

/// `router` and `dense` have rows only where a dense FFN runs beside routed experts. Otherwise all read `main`.
struct ffn_inputs {
  activations main, router, dense;
};

/// Rows come batch by batch, but routed experts wait for all of them, so that each expert is fetched once.
template <backend Backend>
class feed_forward {
 public:
  /// Takes the buffers for `rows` rows from the current frame. The pass has `skipped` more, which it does not get.
  feed_forward(const workbench<Backend>& bench, const bound_model& model, int layer, int rows, int skipped = 0)
      : bench_(bench), c_(model.shape.config), w_(model.weights.layers[layer]) {
    const pass_limits limits{model.shape.limits.span - skipped, model.shape.limits.batch};
    if (c_.experts > 0) experts_.emplace(bench, c_, model.weights, model.places, model.host, limits, layer, rows);
    if (!w_.post.dense.gate) return;
    beside_ = bench.take(rows, c_.width);
    if (bench.backend.processor().gpu() && rows <= max_step_rows) step_ = side_inputs(rows);
  }

  /// `batch` begins at row `first`, and has the mixer's output pending. Returns the inputs that were made of it, which
  /// last as long as the current frame.
  ffn_inputs add_batch(int first, const residual_rows& batch) const {
    ffn_inputs in;
    if (in_step()) {
      in = {{}, step_.router.slice(first, batch.rows), step_.dense.slice(first, batch.rows)};
    } else if (beside_) {
      in = side_inputs(batch.rows);
    }
    in.main = experts_ ? experts_->input(first, batch.rows) : bench_.input_for(batch.rows, {w_.mlp.gate, w_.mlp.up});
    read(batch, in);
    if (experts_) {
      experts_->add_batch(first, in.main, batch.pending, in.router);
    } else {
      mlp(bench_, w_.mlp, in.main, batch.pending);
    }
    if (beside_ && !in_step()) mlp(bench_, w_.post.dense, in.dense, beside_ + at(first, c_.width));
    return in;
  }

  /// Leaves the output in `all.pending`, which is then what `left_pending` says.
  void finish(const residual_rows& all) const {
    const arena::frame frame(bench_.scratch);
    const post_norm_weights& post = w_.post;
    if (in_step()) {  // The dense FFN runs while missing experts are on their way.
      bench_.concurrently([&] { experts_->finish(all.pending, step_.router); },
                          [&] { mlp(bench_, post.dense, step_.dense, beside_); });
    } else if (experts_) {
      experts_->finish(all.pending);
    }
    if (!c_.post_norms) return;
    bench_.backend.run(op::add_normed{all.streams, all.rows, c_.width, c_.epsilon, all.pending, post.ffn_gain,
                                      post.scale, beside_, post.routed_gain, post.dense_gain});
  }

  static pending_is left_pending(const model_config& c) {
    return c.post_norms ? pending_is::nothing : pending_is::block_output;
  }

  const std::optional<routed_experts<Backend>>& experts() const { return experts_; }

 private:
  bool in_step() const { return step_.dense.rows > 0; }

  ffn_inputs side_inputs(int rows) const {
    return {{}, bench_.input_for(rows, {w_.router}), bench_.input_for(rows, {w_.post.dense.gate, w_.post.dense.up})};
  }

  void read(const residual_rows& batch, const ffn_inputs& in) const {
    if (!c_.post_norms) return read_residual(bench_, c_, w_.ffn_read, batch, pending_is::block_output, in.main);
    op::add_normed add{batch.streams, batch.rows, c_.width, c_.epsilon, batch.pending, w_.post.mixer_gain};
    add.reads[0] = {w_.ffn_read.gain, 1, in.main};
    add.reads[1] = {w_.post.router_read, 1 / std::sqrt(static_cast<float>(c_.width)), in.router};
    add.reads[2] = {w_.post.dense_read, 1, in.dense};
    bench_.backend.run(add);
  }

  const workbench<Backend>& bench_;
  const model_config& c_;
  const layer_weights& w_;
  std::optional<routed_experts<Backend>> experts_;
  float* beside_ = nullptr;  ///< (rows, width): the output of a dense FFN beside the experts.
  ffn_inputs step_;          ///< In a GPU's step, its input and the router's, which last until `finish`.
};

}  // namespace moraine::detail
