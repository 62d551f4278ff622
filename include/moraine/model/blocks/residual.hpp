// How blocks read the residual and write to it, and the logits that are made of it.
#pragma once

#include "moraine/model/workbench.hpp"

namespace moraine::detail {

/// The residual of some rows, with the last block's output still to be added: that is fused with the next norm.
struct residual_rows {
  int rows;
  float* streams;                 ///< (rows, streams, width)
  float* pending;                 ///< (rows, width). Each block writes its output here.
  float* inject;                  ///< (rows, streams): the gates for `pending`; null without hyper-connections.
  packed_quad* packed = nullptr;  ///< In place of `streams`. Only `read_residual` works on it as it is.

  residual_rows slice(const model_config& c, int first, int count) const {
    const std::int64_t start = at(first, c.streams * c.width);
    return {count, streams ? streams + start : nullptr, pending + at(first, c.width),
            inject ? inject + at(first, c.streams) : nullptr, packed ? packed + start / 4 : nullptr};
  }
};

/// Takes room for the residual of `rows` rows from the current frame.
template <class Backend>
residual_rows take_residual(const workbench<Backend>& bench, const model_config& c, int rows, bool packs = false) {
  const int all = c.streams * c.width;
  return {rows, packs ? nullptr : bench.take(rows, all), bench.take(rows, c.width),
          c.stream_rank > 0 ? bench.take(rows, c.streams) : nullptr,
          packs ? bench.template take<packed_quad>(rows, all / 4) : nullptr};
}

template <class Backend>
void repack(const workbench<Backend>& bench, const model_config& c, const residual_rows& packed, float* values,
            bool packs) {
  if constexpr (offloading_backend<Backend>)
    bench.backend.run(op::repack{values, packed.packed, packed.rows, c.streams * c.width, packs});
}

/// `r` with its streams in floats. Packed ones are copied to the current frame.
template <class Backend>
residual_rows in_floats(const workbench<Backend>& bench, const model_config& c, const residual_rows& r) {
  if (!r.packed) return r;
  const residual_rows copy{r.rows, bench.take(r.rows, c.streams * c.width), r.pending, r.inject};
  repack(bench, c, r, copy.streams, false);
  return copy;
}

/// The same for as long as `change` works on them, after which they are `r`'s again.
template <class Backend, class Change>
void change_floats(const workbench<Backend>& bench, const model_config& c, const residual_rows& r, Change change) {
  const arena::frame frame(bench.scratch);
  const residual_rows floats = in_floats(bench, c, r);
  change(floats);
  if (r.packed) repack(bench, c, r, floats.streams, true);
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

/// The shape of a matrix after `op::widen`.
inline matrix_view widened(const matrix_view& m) {
  return {.format = format_id::bf16, .rows = m.rows, .columns = m.columns, .rotation = m.rotation};
}

/// Whether one operation does all of `read_residual` for a packed residual. Where weights may be rounded again,
/// quantized ones are first widened for it. A step goes without that, as it is bound by the bytes of its weights.
inline bool fuses(target processor, const model_config& c, const read_weights& w) {
  const bool widens = processor.plain_tokens > 0 && !(is_float(w.down.matrix.format) && is_float(w.up.matrix.format));
  const auto read_as = [&](const projection& each) { return widens ? widened(each.matrix) : each.matrix; };
  const op::read_streams read{
      write_back(c, {}, pending_is::nothing), read_as(w.down), read_as(w.inject), read_as(w.up), nullptr, {}};
  return w.down && !w.down.bias && !w.inject.bias && !w.up.bias && read.suits_weights(processor);
}

/// Any copy lasts as long as the current frame.
template <class Backend>
matrix_view in_bf16(const workbench<Backend>& bench, const matrix_view& m) {
  if (m.rows == 0 || (m.format == format_id::bf16 && !m.scale)) return m;
  auto* copy = bench.template take<std::uint16_t>(m.rows, m.columns);
  if constexpr (offloading_backend<Backend>) bench.backend.run(op::widen{m, copy});
  matrix_view view = widened(m);
  view.data = reinterpret_cast<const std::byte*>(copy);
  return view;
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
  const auto read_as = [&](const projection& each) { return r.packed ? in_bf16(bench, each.matrix) : each.matrix; };
  if (fuses(bench.backend.processor(), c, w) &&
      bench.run_fused(
          op::read_streams{norm, read_as(w.down), read_as(w.inject), read_as(w.up), r.inject, out, r.packed}))
    return;
  const auto whole = [&](const projection& each) {
    return each.matrix.layout == layout_id::twelve_bits ? projection{in_bf16(bench, each.matrix), each.bias} : each;
  };
  const projection down = whole(w.down), up = whole(w.up);
  norm.out = bench.input_for(r.rows, {down, w.inject});
  norm.inverse_rms = bench.take(r.rows, c.streams);
  bench.backend.run(norm);
  bench.concurrently(
      [&] {
        const auto narrow = bench.input_for(r.rows, {up});
        bench.backend.run(
            op::swiglu{bench.project(down, norm.out), nullptr, c.stream_rank, narrow, {1.0F / c.streams}});
        bench.backend.run(
            op::mix_streams{r.streams, norm.inverse_rms, w.gain, bench.project(up, narrow), c.streams, out});
      },
      [&] {
        if (w.inject) bench.project(w.inject, norm.out, r.inject);
      });
}

/// Leaves the logits and then their peaks in `host`. A step's cross the link while the rest are computed.
template <class Backend>
void project_logits(const workbench<Backend>& bench, const model_config& c, const projection& w, const activations& in,
                    float* host) {
  const std::int64_t count = at(in.rows, w.matrix.rows), stored = at(in.rows, logit_view::stored(w.matrix.rows));
  float* logits = bench.take(stored);
  const bool mirrored = bench.backend.processor().gpu() && in.rows <= max_step_rows;
  float* mirror = mirrored ? host : nullptr;
  bench.backend.run(op::linear{w.matrix, bench.rotated_for(w, in), logits, w.bias, c.logit_scale,
                               c.logit_cap > 0 ? nullptr : mirror});
  if (c.logit_cap > 0) bench.backend.run(op::soft_cap{logits, static_cast<int>(count), c.logit_cap, mirror});
  bench.backend.run(op::find_peaks{logits, in.rows, w.matrix.rows, (mirrored ? host : logits) + count});
  if (!mirrored) bench.copy(host, logits, stored);
}

}  // namespace moraine::detail
