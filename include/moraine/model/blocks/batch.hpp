// The rows that a block handles at once. Blocks are written once, over a backend, and shared by the architectures.
#pragma once

#include <functional>

#include "moraine/model/buffers.hpp"
#include "moraine/model/workbench.hpp"

namespace moraine::detail {

/// Rows of a batch that take the recurrent state on together.
struct batch_run {
  batch_view view;
  int first = 0;
  std::function<void(state_view)> save = [](state_view) {};  ///< Gets each part of the state as these rows leave it.

  template <class Backend>
  void finish(Backend& backend, const op::keep_history& shift, state_view other = {}) const {
    backend.run(shift);
    save(shift.history);
    save(other);
  }
};

/// A batch is cut into runs where its state is saved. Only the operations that carry state go run by run.
struct cut_batch : batch_view {
  std::vector<batch_run> runs{{*this}};
  int sequence = 0;  ///< Of its first row. A batch that is longer than a step has no other, and ends at its limit.
};

/// Projects into `trace`, or without one into the current frame.
template <class Backend>
float* project_traced(const workbench<Backend>& bench, const projection& w, const activations& in, float* trace) {
  if (!trace) return bench.project(w, in);
  bench.project(w, in, trace);
  return trace;
}

}  // namespace moraine::detail
