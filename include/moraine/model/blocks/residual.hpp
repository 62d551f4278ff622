// How blocks read the residual and write to it, and the logits that are made of it.
#pragma once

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

/// Takes room for the residual of `rows` rows from the current frame.
template <class Backend>
residual_rows take_residual(const workbench<Backend>& bench, const model_config& c, int rows) {
  return {rows, bench.take(rows, c.streams * c.width), bench.take(rows, c.width),
          c.stream_rank > 0 ? bench.take(rows, c.streams) : nullptr};
}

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

}  // namespace moraine::detail
