// Embeddings of the last few tokens together, added to the residual.
#pragma once

#include "moraine/model/blocks/batch.hpp"

namespace moraine::detail {

inline op::keep_history ngram_history(const model_config& c, const layer_state& state, const batch_view& batch,
                                      const float* normed) {
  return {batch, normed, state.ngram_history, c.streams * c.width, c.ngrams.history()};
}

/// Adds the n-gram term to a residual with nothing pending. `rows` is (batch.rows, n-gram width).
template <class Backend>
void add_ngrams(const workbench<Backend>& bench, const model_config& c, const ngram_weights& w,
                const layer_state& state, const cut_batch& batch, float* rows, float* residual) {
  const arena::frame frame(bench.scratch);
  const int channels = c.streams * c.width;
  const auto in = bench.input_for(batch.rows, {w.key, w.value});
  bench.backend.run(op::convert{rows, in});
  float *key = nullptr, *value = nullptr, *normed = state.trace_for(batch).ngrams;
  if (!normed) normed = bench.take(batch.rows, channels);
  bench.concurrently([&] { key = bench.project(w.key, in); }, [&] { value = bench.project(w.value, in); });
  bench.backend.run(op::ngram_gate{residual, key, value, w.key_gain, w.query_gain, w.conv_gain, batch.rows, c.streams,
                                   c.width, c.epsilon, normed});
  for (const batch_run& run : batch.runs) {
    const std::int64_t start = at(run.first, channels);
    bench.backend.run(op::ngram_conv{run.view, normed + start, state.ngram_history, w.conv, channels, c.ngrams.taps,
                                     c.ngrams.order, residual + start});
    run.finish(bench.backend, ngram_history(c, state, run.view, normed + start));
  }
}

}  // namespace moraine::detail
