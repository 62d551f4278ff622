// Copies of a sequence's recurrent state that are made in the middle of a pass.
#pragma once

#include "moraine/model/blocks/batch.hpp"
#include "moraine/model/pass.hpp"

namespace moraine::detail {

/// Makes the saves that follow a batch, for one part of a layer's recurrent state.
template <backend Backend>
void save_state(const running_pass<Backend>& now, int layer, const pass_batch& after, state_view part) {
  if (part.size == 0 || after.saves.empty()) return;
  std::uint64_t offset = now.work.state_offset + now.model.sequences.bytes(layer).state;
  for (const state_view earlier : now.model.sequences.layers[layer].recurrent()) {
    if (earlier.data == part.data && earlier.size > 0) break;
    offset += earlier.size * sizeof(float);
  }
  for (const state_copy& save : after.saves) {
    if (save.to_ram.blocks.empty()) {
      now.bench.copy(part.of(save.to), part.of(save.from), part.size);
      continue;
    }
    const auto* from = reinterpret_cast<const std::byte*>(part.of(save.from));
    save.to_ram.for_range(offset, part.size * sizeof(float), [&](std::byte* to, auto done, auto count) {
      now.bench.backend.copy(to, from + done, count);
    });
  }
}

/// Batches that only saves part, as one batch with a run for each.
template <backend Backend>
cut_batch join_batches(const running_pass<Backend>& now, int layer, std::span<const pass_batch> parts) {
  const batch_view head = now.view_of(parts[0]);
  cut_batch whole{{head.info, 0, parts.back().position_limit, head.one_run}, {}};
  if constexpr (!dry_backend<Backend>) whole.sequence = now.model.host.rows[parts[0].rows.first].sequence;
  for (const pass_batch& each : parts) {
    whole.runs.push_back(
        {now.view_of(each), whole.rows, [&, layer](state_view part) { save_state(now, layer, each, part); }});
    whole.rows += each.rows.count;
  }
  return whole;
}

}  // namespace moraine::detail
