// An expert as one piece of memory, the same in every tier.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "moraine/core/ops.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

/// Where one part of each expert lies in the file, and where it goes in the expert.
struct expert_source {
  const gguf::tensor* tensor = nullptr;
  std::uint64_t offset = 0, stride = 0, bytes = 0;
  std::int64_t place = 0;
};

/// All experts of a layer have these formats and offsets. All that gate and up need lies before down.
struct expert_layout {
  op::expert_matrix gate{}, up{}, down{};
  std::vector<expert_source> sources{};  ///< The first is gate's.
  std::int64_t bytes = 0;                ///< A multiple of 256.
  activation form{};
  /// Of what gate and up read, and of what down reads. The factors are in the memory of the layer's processor.
  input_rotation rotation{}, hidden_rotation{};
  std::shared_ptr<const std::vector<float>> hidden_factors{};  ///< A copy in RAM, for the experts that the CPU takes.

  /// Appends a part, of which expert e's bytes lie `offset + e * stride` into the tensor. Returns its place.
  std::int64_t append(const expert_source& part, std::int64_t alignment) {
    const std::int64_t place = round_up(bytes, alignment);
    sources.emplace_back(part).place = place;
    bytes = place + static_cast<std::int64_t>(part.bytes);
    return place;
  }

  /// Gate and up as one matrix of twice the rows, if they can be read so.
  std::optional<op::expert_matrix> gate_and_up() const {
    const expert_terms &first = gate.terms, &second = up.terms;
    const auto follows = [](std::int64_t one, std::int64_t other, std::int64_t size) {
      return one == 0 ? other == 0 : other == one + size;
    };
    if (gate.format != up.format || up.offset != static_cast<std::int64_t>(sources[0].bytes) ||
        !follows(first.scale, second.scale, sizeof(float)) || first.bias_format != second.bias_format ||
        !follows(first.bias, second.bias, at(gate.rows, first.bias_bytes())))
      return std::nullopt;
    op::expert_matrix both = gate;
    both.rows = 2 * gate.rows;
    both.terms.second_scale_from = gate.rows;
    return both;
  }

  /// Calls `read(tensor, offset, destination)` for each part of one expert.
  template <class Read>
  void for_each_part(int expert, std::byte* into, Read read) const {
    for (const expert_source& part : sources)
      read(*part.tensor, part.offset + expert * part.stride, std::span(into + part.place, part.bytes));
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
