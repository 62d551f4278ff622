// What an expert computes: down . activation(gate . x, up . x), where each matrix may have a scale, a bias and a
// rotation. Steps, spans and cache misses all come here, on either processor.
#pragma once

#include <functional>

#include "moraine/core/forms.hpp"
#include "moraine/core/fused_ops.hpp"
#include "moraine/memory/expert_layout.hpp"

namespace moraine::detail {

/// An expert after `op::rewrite`. The rows of gate and up alternate.
struct plain_expert {
  op::plain_matrix gate_up, down;

  explicit plain_expert(const expert_layout& of)
      : gate_up{2 * of.gate.rows, of.gate.columns, 0, of.gate.terms.bias != 0 || of.up.terms.bias != 0},
        down{of.down.rows, of.down.columns, gate_up.end(), of.down.terms.bias != 0} {}

  constexpr std::int64_t bytes() const { return down.end(); }
};

struct expert_work {
  op::tile_list tiles;
  int pairs;
  activations in;
  float* results = nullptr;            ///< (pairs, width). The rows that no tile names stay untouched.
  std::function<void()> fetch_down{};  ///< Done beside gate and up.

  // For plain products, the tiles name copies of the experts, which are made first.
  const op::expert_tile* originals = nullptr;
  int copy_count = 0;
  std::byte* copies = nullptr;
  std::uint16_t* bf16_results = nullptr;  ///< In place of `results`.
};

/// The most scratch that `run_experts` takes on the CPU: floats, and for a rotation their codes too.
inline std::uint64_t cpu_expert_scratch(int pairs, int expert_width) {
  const std::uint64_t values = at(pairs, expert_width);
  return values * (sizeof(float) + 1) + values / group_size * sizeof(group_scale) + 3 * arena::alignment;
}

/// `work.in` has been through `ffn.rotation`.
template <backend Backend>
void run_experts(Backend& backend, arena& scratch, const expert_layout& ffn, const expert_work& work) {
  const arena::frame frame(scratch);
  const int width = ffn.gate.rows;
  const op::tile_list sorted{work.tiles.tiles, work.tiles.count, work.tiles.chunk, nullptr};
  // Has `write` make the hidden values, and returns them as down reads them.
  const auto make_hidden = [&](const auto& write) {
    // Pairs that are not to meet copies read as those of a short tile do.
    target processor = backend.processor();
    processor.plain_tokens = work.copies ? 1 : 0;
    const activations hidden =
        with_forms(scratch, {work.pairs, width}, processor, std::array{ffn.down.format}, work.tiles.chunk);
    if (!ffn.hidden_rotation) return write(hidden), hidden;
    const activations unrotated = work.copies
                                      ? activations{work.pairs, width, nullptr, hidden.bf16}
                                      : with_form(scratch, {work.pairs, width, hidden.values}, input_form::values);
    write(unrotated);
    input_rotation rotation = ffn.hidden_rotation;
    if (!processor.gpu()) rotation.factors = ffn.hidden_factors->data();
    backend.run(op::rotate{unrotated, rotation, hidden, sorted});
    return hidden;
  };
  const auto down = [&](const activations& hidden) {
    backend.run(op::expert_linear{sorted, ffn.down, hidden, work.results, ffn.down.rows});
  };
  if constexpr (requires { backend.run(op::expert_swiglu{}); }) {
    if (!backend.processor().gpu()) {
      return down(make_hidden([&](const activations& out) {
        backend.run(op::expert_swiglu{work.tiles, ffn.gate, ffn.up, work.in, out, ffn.form});
      }));
    }
  }
  if constexpr (offloading_backend<Backend>) {
    if (work.copies) {
      const plain_expert copy(ffn);
      const auto rewrite = [&](const op::expert_matrix& m, const op::plain_matrix& as, int first_row, int row_step) {
        return [&backend, &work, &copy, m, as, first_row, row_step] {
          backend.run(op::rewrite{.weights = {nullptr, m.format, layout_id::rows, m.rows, m.columns},
                                  .experts = work.originals,
                                  .offset = m.offset,
                                  .count = work.copy_count,
                                  .out = work.copies,
                                  .stride = copy.bytes(),
                                  .as = as,
                                  .first_row = first_row,
                                  .row_step = row_step,
                                  .terms = m.terms});
        };
      };
      const activations hidden = make_hidden([&](const activations& out) {
        backend.concurrently(rewrite(ffn.gate, copy.gate_up, 0, 2), rewrite(ffn.up, copy.gate_up, 1, 2));
        backend.concurrently(
            [&] {
              backend.run(op::plain_linear{
                  .work = work.tiles, .weights = copy.gate_up, .in = work.in, .hidden = out, .form = ffn.form});
            },
            rewrite(ffn.down, copy.down, 0, 1));
      });
      return backend.run(
          op::plain_linear{.work = sorted, .weights = copy.down, .in = hidden, .bf16 = work.bf16_results});
    }
    float* both = scratch.take<float>(at(work.pairs, 2 * width));
    const auto gate_up = [&] {
      const auto joined = ffn.gate_and_up();
      backend.run(op::expert_linear{work.tiles, joined.value_or(ffn.gate), work.in, both, 2 * width});
      if (!joined) backend.run(op::expert_linear{work.tiles, ffn.up, work.in, both + width, 2 * width});
    };
    work.fetch_down ? backend.concurrently(work.fetch_down, gate_up) : gate_up();
    const auto activate = [&](const activations& out) {
      return op::swiglu{both, both + width, 2 * width, out, ffn.form};
    };
    const op::expert_down fused{sorted, ffn.down, activate({work.pairs, width}), work.results, ffn.hidden_rotation};
    if (fused.suits(backend.processor())) return backend.run(fused);
    down(make_hidden([&](const activations& out) { backend.run(activate(out)); }));
  }
}

}  // namespace moraine::detail
