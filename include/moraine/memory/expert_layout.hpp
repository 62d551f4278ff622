// An expert as one piece of memory, the same in every tier.
#pragma once

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "moraine/core/ops.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

/// Where one matrix of each expert lies in the file.
struct expert_source {
  const gguf::tensor* tensor = nullptr;
  std::uint64_t offset = 0, stride = 0, bytes = 0;
};

/// All experts of a layer have these formats and offsets.
struct expert_layout {
  op::expert_matrix gate{}, up{}, down{};
  std::array<expert_source, 3> sources{};  ///< Gate, up, down.
  std::int64_t bytes = 0;                  ///< A multiple of 256.
  activation form{};

  /// Whether gate and up can be read as one matrix of twice the rows.
  bool gate_up_adjoin() const {
    return gate.format == up.format && up.offset == static_cast<std::int64_t>(sources[0].bytes);
  }

  /// Calls `read(tensor, offset, destination)` for each matrix of one expert.
  template <class Read>
  void for_each_part(int expert, std::byte* into, Read read) const {
    const std::array offsets{gate.offset, up.offset, down.offset};
    for (int i = 0; i < 3; ++i) {
      read(*sources[i].tensor, sources[i].offset + expert * sources[i].stride,
           std::span(into + offsets[i], sources[i].bytes));
    }
  }

  void read(const gguf::model& file, int expert, std::byte* into) const {
    for_each_part(expert, into, [&](const auto&... part) { file.read(part...); });
  }

  /// Keeps the system's file cache from holding a second copy.
  void forget_file_copy(const gguf::model& file) const {
    for (const auto& source : sources) file.drop_cache(*source.tensor);
  }
};

inline std::uint64_t largest_expert(std::span<const expert_layout> layers) {
  return layers.empty() ? 0 : std::ranges::max(layers, {}, &expert_layout::bytes).bytes;
}

/// Cache slots are dealt to the layers in turn: slot s has the size of an expert of layer s % layers.
/// Returns the bytes of the first `slots`.
inline std::uint64_t slot_bytes(std::span<const expert_layout> layers, int slots) {
  const int count = static_cast<int>(layers.size());
  std::uint64_t bytes = 0;
  for (int l = 0; l < count; ++l) bytes += layers[l].bytes * (slots / count + (l < slots % count ? 1 : 0));
  return bytes;
}

/// How many of the first `slots` fit in `bytes`.
inline int slots_within(std::span<const expert_layout> layers, int slots, std::uint64_t bytes) {
  const auto counts = std::views::iota(1, slots + 1);
  const auto fit = [&](int count) { return slot_bytes(layers, count) <= bytes; };
  return static_cast<int>(std::ranges::partition_point(counts, fit) - counts.begin());
}

}  // namespace moraine::detail
