// What an expert computes: down . activation(gate . x, up . x). Steps, spans and cache misses all come here, on
// either processor.
#pragma once

#include <functional>

#include "moraine/core/forms.hpp"
#include "moraine/core/fused_ops.hpp"
#include "moraine/memory/expert_layout.hpp"

namespace moraine::detail {

/// An expert after `op::rewrite`. The rows of gate and up alternate.
struct plain_expert {
  op::plain_matrix gate_up, down;

  constexpr explicit plain_expert(const expert_layout& of)
      : gate_up{2 * of.gate.rows, of.gate.columns}, down{of.down.rows, of.down.columns, gate_up.end()} {}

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

/// The most scratch that `run_experts` takes on the CPU.
inline std::uint64_t cpu_expert_scratch(int pairs, int expert_width) {
  return at(pairs, expert_width) * sizeof(float) + 2 * arena::alignment;
}

template <backend Backend>
void run_experts(Backend& backend, arena& scratch, const expert_layout& ffn, const expert_work& work) {
  const arena::frame frame(scratch);
  const int width = ffn.gate.rows;
  const op::tile_list sorted{work.tiles.tiles, work.tiles.count, work.tiles.chunk, nullptr};
  const auto take_hidden = [&] {
    // Pairs that are not to meet copies read as those of a short tile do.
    target processor = backend.processor();
    processor.plain_tokens = work.copies ? 1 : 0;
    return with_forms(scratch, {work.pairs, width}, processor, std::array{ffn.down.format}, work.tiles.chunk);
  };
  const auto down = [&](const activations& hidden) {
    backend.run(op::expert_linear{sorted, ffn.down, hidden, work.results, ffn.down.rows});
  };
  if constexpr (requires { backend.run(op::expert_swiglu{}); }) {
    if (!backend.processor().gpu()) {
      const auto hidden = take_hidden();
      backend.run(op::expert_swiglu{work.tiles, ffn.gate, ffn.up, work.in, hidden, ffn.form});
      return down(hidden);
    }
  }
  if constexpr (offloading_backend<Backend>) {
    if (work.copies) {
      const plain_expert copy(ffn);
      const auto rewrite = [&](const op::expert_matrix& m, const op::plain_matrix& as, int first_row, int row_step) {
        return [&backend, &work, &copy, m, as, first_row, row_step] {
          backend.run(op::rewrite{{nullptr, m.format, layout_id::rows, m.rows, m.columns},
                                  work.originals,
                                  m.offset,
                                  work.copy_count,
                                  work.copies,
                                  copy.bytes(),
                                  as,
                                  first_row,
                                  row_step});
        };
      };
      const auto hidden = take_hidden();
      backend.concurrently(rewrite(ffn.gate, copy.gate_up, 0, 2), rewrite(ffn.up, copy.gate_up, 1, 2));
      backend.concurrently(
          [&] {
            backend.run(op::plain_linear{
                .work = work.tiles, .weights = copy.gate_up, .in = work.in, .hidden = hidden, .form = ffn.form});
          },
          rewrite(ffn.down, copy.down, 0, 1));
      return backend.run(
          op::plain_linear{.work = sorted, .weights = copy.down, .in = hidden, .bf16 = work.bf16_results});
    }
    float* both = scratch.take<float>(at(work.pairs, 2 * width));
    const auto gate_up = [&] {
      auto first = ffn.gate;
      if (ffn.gate_up_adjoin()) first.rows = 2 * width;
      backend.run(op::expert_linear{work.tiles, first, work.in, both, 2 * width});
      if (!ffn.gate_up_adjoin()) backend.run(op::expert_linear{work.tiles, ffn.up, work.in, both + width, 2 * width});
    };
    work.fetch_down ? backend.concurrently(work.fetch_down, gate_up) : gate_up();
    const op::swiglu unfused{both, both + width, 2 * width, {work.pairs, width}, ffn.form};
    if (const op::expert_down fused{sorted, ffn.down, unfused, work.results}; fused.suits(backend.processor()))
      return backend.run(fused);
    auto activate = unfused;
    activate.out = take_hidden();
    backend.run(activate);
    down(activate.out);
  }
}

}  // namespace moraine::detail
