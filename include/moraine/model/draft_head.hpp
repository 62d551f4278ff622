// The blocks of a draft head. Its entry i pairs what the model leaves of token i with token i + 1, to guess the next.
#pragma once

#include "moraine/model/blocks/attention.hpp"
#include "moraine/model/blocks/residual.hpp"

namespace moraine::detail {

/// out = N(in) * gain, with one mean over each whole row.
inline op::add_norm plain_norm(const model_config& c, float* in, const float* gain, const activations& out) {
  return {in, out.rows, 1, out.columns, nullptr, nullptr, 1, false, gain, c.epsilon, out};
}

/// `r` starts with what the model left of each token, and with the next one's embedding pending. It becomes the head's
/// residual. The result is the input of its attention.
template <class Backend>
activations enter_draft_head(const workbench<Backend>& bench, const model_config& c, const model_weights& weights,
                             const residual_rows& r) {
  const auto& w = weights.draft;
  const auto& layer = weights.layers.back();
  const auto& a = layer.attention;
  const auto in = bench.input_for(r.rows, {a.query, a.key, a.value, a.index_query, a.index_key});
  const arena::frame frame(bench.scratch);
  bench.concurrently(
      [&] {
        const auto streams = bench.input_for(r.rows * c.streams, {w.hidden});
        auto whole = streams;
        whole.rows = r.rows;
        whole.columns *= c.streams;
        whole.turned = nullptr;  // Each stream has a scale of its own.
        bench.backend.run(plain_norm(c, r.streams, w.hidden_gain, whole));
        if constexpr (offloading_backend<Backend>) {
          if (streams.turned) bench.backend.run(op::turn{streams});
        }
        bench.project(w.hidden, streams, r.streams);
      },
      [&] {
        const auto normed = bench.input_for(r.rows, {w.embedding});
        bench.backend.run(plain_norm(c, r.pending, w.embedding_gain, normed));
        bench.project(w.embedding, normed, r.pending);
      });
  read_residual(bench, c, layer.mixer_read, r, pending_is::addend, in);
  return in;
}

/// Stores the head's keys and values for the tokens that the model has just read, which is all that later entries
/// need of them. `left` is what the model left of each row, and `entries` has the next tokens' embeddings pending.
/// `host` describes the entries: they lag one token behind the rows.
template <class Backend>
void store_draft_entries(const workbench<Backend>& bench, const model_config& c, const model_weights& weights,
                         const layer_state& state, batch_view batch, const entry_sources& host, const float* left,
                         const residual_rows& entries, int sequences) {
  const auto upload = [&]<class T>(const T* from) {
    T* to = bench.template take<T>(batch.rows);
    bench.copy(to, from, batch.rows);
    return to;
  };
  batch.info = upload(host.rows);
  // A weighted sum of one term is a gather.
  op::combine gather{entries.streams,
                     batch.rows,
                     c.streams * c.width,
                     1,
                     op::combine::from::zero,
                     nullptr,
                     state.last_left.data,
                     upload(host.ones),
                     upload(host.places),
                     0,
                     sequences};
  bench.backend.run(gather);
  gather.start = op::combine::from::out;
  gather.results = left;
  gather.first = sequences;
  gather.last = sequences + batch.rows;
  bench.backend.run(gather);

  const auto in = enter_draft_head(bench, c, weights, entries);
  const auto& w = weights.layers.back().attention;
  const attention_config& a = c.layers.back().attention;
  bench.concurrently([&] { store_keys(bench, c, a, w, state, batch, in); },
                     [&] { store_values(bench, c, a, w, state, batch, in); },
                     [&] {
                       if (!w.index_key) return;
                       const float* keys = store_block_keys(bench, c, w, state, {batch}, in);
                       bench.backend.run(index_history(c, state, batch, keys));
                     });
}

}  // namespace moraine::detail
