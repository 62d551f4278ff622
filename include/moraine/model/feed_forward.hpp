// The second half of a layer: a dense FFN, or routed experts with or without a shared one.
#pragma once

#include <optional>

#include "moraine/model/blocks/residual.hpp"
#include "moraine/model/bound_model.hpp"

namespace moraine::detail {

/// Rows come batch by batch, but routed experts wait for all of them, so that each expert is fetched once.
template <backend Backend>
class feed_forward {
 public:
  /// Takes the buffers for `rows` rows from the current frame.
  feed_forward(const workbench<Backend>& bench, const bound_model& model, int layer, int rows)
      : bench_(bench), c_(model.shape.config), w_(model.weights.layers[layer]) {
    if (c_.experts > 0)
      experts_.emplace(bench, c_, model.weights, model.places, model.host, model.shape.limits, layer, rows);
  }

  /// `batch` begins at row `first`, and has the mixer's output pending. Returns the input that was made of it, which
  /// lasts as long as the current frame.
  activations add_batch(int first, const residual_rows& batch) const {
    const auto in =
        experts_ ? experts_->input(first, batch.rows) : bench_.input_for(batch.rows, {w_.mlp.gate, w_.mlp.up});
    read_residual(bench_, c_, w_.ffn_read, batch, pending_is::block_output, in);
    if (experts_) {
      experts_->add_batch(first, in, batch.pending);
    } else {
      mlp(bench_, w_.mlp, in, batch.pending);
    }
    return in;
  }

  /// Leaves the output pending in all rows.
  void finish(const residual_rows& all) const {
    if (experts_) experts_->finish(all.pending);
  }

  const std::optional<routed_experts<Backend>>& experts() const { return experts_; }

 private:
  const workbench<Backend>& bench_;
  const model_config& c_;
  const layer_weights& w_;
  std::optional<routed_experts<Backend>> experts_;
};

}  // namespace moraine::detail
