// A dense feed-forward network, which also serves as a shared expert.
#pragma once

#include "moraine/model/workbench.hpp"

namespace moraine::detail {

template <class Backend>
void mlp(const workbench<Backend>& bench, const mlp_weights& w, const activations& in, float* out) {
  const arena::frame frame(bench.scratch);
  float *gate = nullptr, *up = nullptr;
  bench.concurrently([&] { gate = bench.project(w.gate, in); }, [&] { up = bench.project(w.up, in); });
  const auto hidden = bench.input_for(in.rows, {w.down});
  bench.backend.run(op::swiglu{gate, up, hidden.columns, hidden});
  bench.project(w.down, hidden, out);
}

}  // namespace moraine::detail
