// Estimates where a model of the catalogue would lie, without its header. `moraine plan` is exact, given the file.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "hub/catalogue.hpp"
#include "moraine/core/base.hpp"

namespace moraine::server::hub {

/// Bytes that Moraine may have.
struct pc_memory {
  std::vector<std::uint64_t> vram;  ///< Without what stays free.
  std::uint64_t ram = 0;
  bool shortens = false;  ///< The cards are from Ampere on.
};

/// Bytes of the weights that each token may need: all but the n-gram table.
struct fit {
  std::uint64_t vram = 0, ram = 0, ssd = 0;
  int context = 0;

  double share(std::uint64_t part) const { return static_cast<double>(part) / (vram + ram + ssd); }
};

/// The overheads are the planner's, rounded: in VRAM the CUDA context, graphs and recurrent states; in RAM the
/// program, its transfer buffers and the least prefix cache. Flash-Next, the sparse model, has larger ones.
inline std::optional<fit> estimate_fit(const model_sizes& model, const pc_memory& pc) {
  using detail::mib;
  constexpr int least_context = 2048;
  const auto less = [](std::uint64_t bytes, std::uint64_t taken) { return bytes - std::min(bytes, taken); };
  const std::uint64_t cards = pc.vram.size(), weights = model.dense + model.experts;
  std::uint64_t vram = 0;
  for (const std::uint64_t card : pc.vram) vram += less(card, (model.sparse ? 896 : 602) * mib);
  if (pc.shortens && vram + model.shortened >= model.dense) vram += model.shortened;
  const std::uint64_t overhead = (model.sparse ? 550 + 500 * cards : 200 + 240 * std::min<std::uint64_t>(cards, 1));
  const std::uint64_t room = less(pc.ram, overhead * mib);
  const std::uint64_t ram = room - (model.sparse ? std::min(room / 16, 550 * mib) : 0);

  // As the planner does, this shortens the context where it does not fit, or crowds experts out of RAM.
  for (int context = model.context; context >= least_context; context /= 2) {
    const std::uint64_t kv = model.kv_token * context + model.kv_windows;
    std::uint64_t kv_in_vram = kv;
    if (vram < model.dense + kv) {  // Some layers run on the CPU.
      kv_in_vram = model.sparse ? 0 : vram * kv / (kv + model.dense);
    } else if (model.sparse && vram < weights + kv && vram + ram >= weights + kv) {
      kv_in_vram = 0;
    }
    const std::uint64_t kv_in_ram = kv - kv_in_vram;
    fit found{.vram = std::min(weights, vram - kv_in_vram), .context = context};
    found.ram = std::min(weights - found.vram, less(ram, kv_in_ram));
    found.ssd = weights - found.vram - found.ram;
    const bool crowds = found.ssd > 0 && kv_in_ram > pc.ram / 4 && context > least_context;
    if (ram > kv_in_ram && found.ssd <= model.experts && !crowds) return found;
  }
  return std::nullopt;
}

}  // namespace moraine::server::hub
