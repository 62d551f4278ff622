// A dense feed-forward network, which also serves as a shared expert.
#pragma once

#include "moraine/model/workbench.hpp"

namespace moraine::detail {

template <class Backend>
void mlp(const workbench<Backend>& bench, const mlp_weights& w, const activations& in, float* out) {
  const arena::frame frame(bench.scratch);
  op::swiglu activate{nullptr, nullptr, w.down.matrix.columns, {in.rows, w.down.matrix.columns}, w.form};
  const bool plain = bench.plain(w.gate, in) && bench.plain(w.up, in) && !w.gate.bias && !w.up.bias &&
                     !w.down.matrix.rotation &&
                     bench.backend.processor().form(w.down.matrix.format, in.rows) == input_form::turned;
  if (plain) {
    activate.out = bench.input_for(in.rows, {w.down});
    bench.multiply_plainly({w.gate, w.up},
                           {.work = {}, .weights = {}, .in = in, .hidden = activate.out, .form = activate.form});
  } else {
    bench.concurrently([&] { activate.gate = bench.project(w.gate, in); },
                       [&] { activate.up = bench.project(w.up, in); });
    if (bench.run_fused(op::dense_down{activate, {w.down.matrix, {}, out, w.down.bias}})) return;
    activate.out = bench.input_for(in.rows, {w.down});
    bench.backend.run(activate);
  }
  bench.project(w.down, activate.out, out);
}

}  // namespace moraine::detail
