// Cuts a span's sorted pairs into waves that fit fixed buffers, whatever the routing.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "moraine/core/backend.hpp"

namespace moraine::detail {

/// Absent experts that one staging buffer holds.
inline constexpr int staged_experts = 24;

struct wave {
  int first = 0, last = 0;  ///< Places.
  int first_tile = 0, tiles = 0, chunk = 0;
  int buffer = 0;
  std::vector<transfer> uploads;
};

struct wave_inputs {
  target processor;
  int capacity;                          ///< Pairs in a wave.
  std::span<const std::int32_t> counts;  ///< Pairs of each expert.
  const std::byte* const* addresses;     ///< Of each expert; null if it must be uploaded.
  const std::byte* in_ram;               ///< All experts, one after another.
  std::size_t bytes;                     ///< Of one.
  std::array<std::byte*, staging_buffers> staging;
};

/// Writes the tiles, which count pairs from the start of their wave. An expert may be split between two waves.
inline std::vector<wave> plan_waves(const wave_inputs& in, op::expert_tile* tiles) {
  std::vector<wave> waves;
  std::vector<op::expert_tile> runs;  // Of the open wave: one for each expert.
  wave open;
  int staged = 0;
  const auto close = [&] {
    open.chunk = in.processor.expert_chunk((open.last - open.first) / static_cast<int>(runs.size()));
    for (const auto& run : runs) {
      for (int done = 0; done < run.count; done += open.chunk) {
        tiles[open.first_tile + open.tiles++] = {run.expert, run.first + done, std::min(open.chunk, run.count - done)};
      }
    }
    wave next{.first = open.last,
              .last = open.last,
              .first_tile = open.first_tile + open.tiles,
              .buffer = (open.buffer + 1) % staging_buffers,
              .uploads = {}};
    waves.push_back(std::exchange(open, std::move(next)));
    runs.clear();
    staged = 0;
  };
  const auto upload = [&](std::size_t expert) {
    const transfer copy{in.staging[open.buffer] + staged++ * in.bytes, in.in_ram + expert * in.bytes, in.bytes};
    if (!open.uploads.empty() && open.uploads.back().from + open.uploads.back().bytes == copy.from) {
      open.uploads.back().bytes += copy.bytes;
    } else {
      open.uploads.push_back(copy);
    }
    return copy.to;
  };

  for (std::size_t expert = 0; expert < in.counts.size(); ++expert) {
    const std::byte* resident = in.addresses[expert];
    for (int left = in.counts[expert]; left > 0;) {
      if (open.last - open.first == in.capacity || (!resident && staged == staged_experts)) close();
      const int taken = std::min(left, in.capacity - (open.last - open.first));
      runs.push_back({resident ? resident : upload(expert), open.last - open.first, taken});
      open.last += taken;
      left -= taken;
    }
  }
  if (!runs.empty()) close();
  return waves;
}

}  // namespace moraine::detail
