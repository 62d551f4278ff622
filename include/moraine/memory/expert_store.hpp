// All routed experts in RAM, once.
#pragma once

#include <functional>
#include <vector>

#include "moraine/cpu/worker_pool.hpp"
#include "moraine/memory/expert_layout.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail {

/// Keeps the system's file cache from holding a second copy.
inline void forget_file_copy(const gguf::model& file, const expert_layout& layer) {
  for (const auto& source : layer.sources) file.drop_cache(*source.tensor);
}

class expert_store {
 public:
  /// `loaded` gets the bytes of each layer that has been read.
  expert_store(const gguf::model& file, std::span<const expert_layout> layers, int experts, cpu::worker_pool& pool,
               const std::function<void(std::uint64_t)>& loaded)
      : memory_(slot_bytes(layers, static_cast<int>(layers.size()) * experts)), layers_(layers), experts_(experts) {
    std::uint64_t offset = 0;
    for (const auto& layer : layers) {
      starts_.push_back(offset);
      // Pieces of several experts, so that threads rarely fault on the same huge page.
      constexpr int piece = 4;
      pool.for_each(ceil_div(experts, piece), [&](int index) {
        for (int e = index * piece; e < std::min(experts, (index + 1) * piece); ++e) {
          layer.read(file, e, memory_.data() + offset + e * layer.bytes);
        }
      });
      forget_file_copy(file, layer);
      offset += experts * layer.bytes;
      loaded(experts * layer.bytes);
    }
  }

  std::span<std::byte> bytes() const { return {memory_.data(), memory_.size()}; }

  /// Of an expert numbered over all layers.
  std::uint64_t offset(int expert) const { return starts_[expert / experts_] + expert % experts_ * size(expert); }
  std::uint64_t size(int expert) const { return layers_[expert / experts_].bytes; }
  const std::byte* find(int expert) const { return memory_.data() + offset(expert); }

 private:
  os::pages memory_;
  std::span<const expert_layout> layers_;
  int experts_;
  std::vector<std::uint64_t> starts_;
};

}  // namespace moraine::detail
