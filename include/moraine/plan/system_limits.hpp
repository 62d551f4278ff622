// The limits that a system sets besides free memory. Windows has several, and tells of none by refusing in time.
#pragma once

#include <algorithm>

#include "moraine/core/base.hpp"
#include "moraine/os/graphics.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine::detail {

/// What this process has already is not the plan's to give, but for its context.
inline driver_budgets budgets_of(const os::adapter_memory& adapter, std::uint64_t context_bytes) {
  return {adapter.local_budget - std::min(adapter.local_budget, adapter.local_used) + context_bytes,
          adapter.shared_budget - std::min(adapter.shared_budget, adapter.shared_used), adapter.drives_display};
}

/// Unless wished. Windows lowers the budget of a card with a display as other programs grow, and then pages ours out:
/// Strata leaves 1 to 1.5 GiB there, which a small card cannot spare.
inline std::uint64_t usual_reserve(const gpu_info& gpu) {
  if (!(gpu.budgets ? gpu.budgets->has_display : gpu.drives_display)) return 128 * mib;
  return gpu.budgets ? std::clamp((gpu.free_bytes + gpu.context_bytes) / 12, 512 * mib, 1536 * mib) : 512 * mib;
}

/// With no more free than its driver's budget has room for.
inline gpu_info within_budget(gpu_info gpu) {
  if (gpu.budgets) {
    const std::uint64_t granted = gpu.budgets->vram_bytes;
    gpu.free_bytes = std::min(gpu.free_bytes, granted - std::min(granted, gpu.context_bytes));
  }
  return gpu;
}

/// What the drivers let all GPUs pin together. Nothing where the system tells by refusing.
inline std::optional<std::uint64_t> pinnable_bytes(const machine& host) {
  std::optional<std::uint64_t> least;
  for (const gpu_info& gpu : host.gpus) {
    if (gpu.budgets) least = std::min(least.value_or(UINT64_MAX), gpu.budgets->pinned_bytes);
  }
  return least;
}

/// Once that is full, even VRAM cannot be allocated, and other programs draw on it too. Strata leaves 4 GiB.
inline std::optional<std::uint64_t> pin_limit_for(const machine& host, const wishes& wanted) {
  const auto pinnable = pinnable_bytes(host);
  if (!pinnable) return wanted.pin_limit;
  return std::min(wanted.pin_limit.value_or(UINT64_MAX), *pinnable - std::min(4 * gib, *pinnable / 4));
}

/// What a stage adds to the commit charge in VRAM. Its context was there when the limit was read.
inline std::uint64_t committed_vram(const stage_plan& stage) {
  return stage.gpu ? stage.vram.used() - stage.gpu->context_bytes : 0;
}

inline std::uint64_t committed_bytes(const plan& chosen) {
  std::uint64_t bytes = chosen.ram.used();
  for (const stage_plan& stage : chosen.stages) bytes += committed_vram(stage);
  return bytes;
}

}  // namespace moraine::detail
