// Cuts a span's sorted pairs into waves that fit fixed buffers, whatever the routing.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "moraine/core/backend.hpp"
#include "moraine/memory/expert_tiers.hpp"

namespace moraine::detail {

/// Its reads come first, then its uploads, then its tiles.
struct wave {
  int first = 0, last = 0;  ///< Places.
  int first_tile = 0, tiles = 0, chunk = 0;
  int buffer = 0;
  int originals = 0;  ///< So many tiles after its own name the experts of which it wants copies.
  std::vector<disk_read> reads{};
  std::vector<transfer> uploads{};

  int end_tile() const { return first_tile + tiles + originals; }
};

struct wave_room {
  target processor;
  int pairs;                     ///< In a wave.
  int staged;                    ///< Experts in a staging buffer.
  std::size_t bytes;             ///< Of an expert.
  std::byte* staging = nullptr;  ///< (staging_buffers, staged, bytes) in VRAM
  std::byte* transit = nullptr;  ///< The same in RAM, for experts that come from disk and get no slot.
  std::byte* copies = nullptr;   ///< For plain products: (staged, copy_bytes)
  std::size_t copy_bytes = 0;
};

/// `next` goes where the last one ends. Neighbours in RAM become one transfer.
inline void append_upload(std::vector<transfer>& uploads, transfer next) {
  if (uploads.empty() || uploads.back().from + uploads.back().bytes != next.from) return uploads.push_back(next);
  uploads.back().bytes += next.bytes;
}

/// Writes the tiles, which count pairs from the start of their wave. Each expert is read and uploaded at most once.
inline std::vector<wave> plan_waves(const wave_room& room, std::span<const std::int32_t> counts,
                                    std::span<const expert_origin> origins, op::expert_tile* tiles) {
  std::vector<wave> waves;
  std::vector<op::expert_tile> runs;  // Of the open wave: one for each expert.
  wave open;
  int staged = 0;
  const auto close = [&](bool next_buffer) {
    if (runs.empty()) return;
    const int experts = static_cast<int>(runs.size());
    open.chunk =
        room.copies ? op::plain_linear::chunk : room.processor.expert_chunk((open.last - open.first) / experts);
    for (int i = 0; i < experts; ++i) {
      const auto [own, first, count] = runs[i];
      const std::byte* expert = room.copies ? room.copies + i * room.copy_bytes : own;
      for (int done = 0; done < count; done += open.chunk)
        tiles[open.first_tile + open.tiles++] = {expert, first + done, std::min(open.chunk, count - done)};
    }
    open.originals = room.copies ? experts : 0;
    std::copy_n(runs.begin(), open.originals, tiles + open.first_tile + open.tiles);
    const int buffer = (open.buffer + (next_buffer ? 1 : 0)) % staging_buffers;
    waves.push_back(std::exchange(open, {open.last, open.last, open.end_tile(), 0, 0, buffer}));
    runs.clear();
    if (next_buffer) staged = 0;
  };
  // Gets an expert to where the processor can read it.
  const auto bring = [&](int expert, expert_origin origin) -> const std::byte* {
    if (origin.ready) return origin.ready;
    if (staged == room.staged) close(true);
    const std::size_t place = (open.buffer * room.staged + staged++) * room.bytes;
    std::byte* in_ram = origin.in_ram ? origin.in_ram : room.transit + place;
    if (origin.on_disk) open.reads.push_back({expert, in_ram});
    if (!room.processor.gpu()) return in_ram;
    append_upload(open.uploads, {room.staging + place, in_ram, room.bytes});
    return room.staging + place;
  };

  for (int expert = 0; expert < std::ssize(counts); ++expert) {
    if (counts[expert] == 0) continue;
    if (open.last - open.first + counts[expert] > room.pairs || (room.copies && std::ssize(runs) == room.staged))
      close(true);
    const std::byte* address = bring(expert, origins[expert]);
    // An expert with more pairs than a wave holds keeps its buffer for several.
    for (int left = counts[expert]; left > 0;) {
      const int taken = std::min(left, room.pairs);
      runs.push_back({address, open.last - open.first, taken});
      open.last += taken;
      left -= taken;
      if (left > 0) close(false);
    }
  }
  close(true);
  return waves;
}

}  // namespace moraine::detail
