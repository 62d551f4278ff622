// Keeps a plan's RAM and VRAM together within what Windows will commit.
#pragma once

#include "moraine/core/error.hpp"
#include "moraine/plan/ram_budget.hpp"
#include "moraine/plan/system_limits.hpp"
#include "moraine/plan/units.hpp"

namespace moraine::detail {

/// `plan_for(machine, most_ram)` makes a plan or throws `does_not_fit`. A byte does more in VRAM, so RAM gives way
/// first.
template <class Plan>
plan plan_within_commit(const machine& host, const std::string& model, Plan plan_for) {
  plan unlimited = plan_for(host, UINT64_MAX);
  if (!host.commit_bytes) return unlimited;
  const std::uint64_t room = *host.commit_bytes - std::min(*host.commit_bytes, ram_budget::least_left);
  const std::uint64_t wanted = committed_bytes(unlimited);
  if (wanted <= room) return unlimited;

  const auto on_gpus = std::span(unlimited.stages).subspan(unlimited.stages.front().gpu ? 0 : 1);
  for (int eighths = 8; eighths >= (on_gpus.empty() ? 8 : 1); --eighths) {
    machine smaller = host;
    std::uint64_t vram = 0;
    for (std::size_t i = 0; i < on_gpus.size(); ++i) {
      const gpu_info& gpu = *on_gpus[i].gpu;
      std::uint64_t bytes = 0;  // A card that is named twice has one budget for both stages.
      for (const stage_plan& stage : on_gpus) {
        if (&stage == &on_gpus[i] || (gpu.device >= 0 && stage.gpu->device == gpu.device))
          bytes += gpu.context_bytes + ceil_div<std::uint64_t>(committed_vram(stage) * eighths, 8) + stage.vram.reserve;
      }
      smaller.gpus[i].free_bytes = std::min(gpu.free_bytes, bytes - gpu.context_bytes);
      vram += ceil_div<std::uint64_t>(committed_vram(on_gpus[i]) * eighths, 8);
    }
    // A smaller card has a smaller reserve, and what that frees is charged too.
    for (std::size_t i = 0; i < on_gpus.size(); ++i)
      vram += usual_reserve(*on_gpus[i].gpu) - usual_reserve(smaller.gpus[i]);
    if (vram >= room) continue;
    try {
      plan within = plan_for(smaller, room - vram);
      within.given_up.push_back(
          std::format("{} of memory, beyond what Windows will commit; a larger page file allows it",
                      in_units(wanted - std::min(wanted, committed_bytes(within)))));
      return within;
    } catch (const does_not_fit&) {
      continue;
    }
  }
  throw does_not_fit(std::format(
      "{} does not fit: Windows will commit only {} more, for RAM and VRAM together. Close other programs, or enlarge "
      "the page file: with {} more, the model has all that it would take",
      model, in_units(*host.commit_bytes), in_units(wanted + ram_budget::least_left - *host.commit_bytes)));
}

}  // namespace moraine::detail
