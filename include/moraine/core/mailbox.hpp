// How a decode step on the GPU hands its missed experts to the host without leaving its graph.
//
// The GPU posts a layer's picks. If some are not in VRAM, it also sends the rows and waits for an order for each pair:
// fetch the expert into a cache slot, or leave it to the CPU. Meanwhile other branches compute the hits.
// The post also has the next layer's router applied to these rows, from which the host orders experts ahead. They
// cross the link while the next mixer runs, until the next post stops them. Nothing waits for them before that.
#pragma once

#include "moraine/core/ops.hpp"

namespace moraine::detail {

/// Up to this many rows are a step, as in decoding: on the GPU they take the kernels that are bound by memory.
inline constexpr int max_step_rows = 8;
inline constexpr int max_step_pairs = max_step_rows * op::max_experts_used;
inline constexpr int max_ahead = 8;  ///< Experts that are fetched ahead for a layer.

enum class order_kind : std::int32_t {
  none,      ///< A hit, or an expert that an earlier pair fetches.
  on_cpu,    ///< The result comes from the host.
  visit,     ///< Fetch it for this step only.
  stay,      ///< Fetch it into the cache.
  exchange,  ///< The same, and leave the evicted expert where this one was, as RAM has no other copy.
};

struct alignas(16) expert_order {
  std::byte* slot = nullptr;    ///< Where the GPU is to find the expert; null for a hit and for the CPU.
  std::byte* source = nullptr;  ///< Mapped RAM to fetch it from.
  std::int32_t evicted = -1;    ///< The slot's last expert, counted over all layers, if it had one.
  order_kind kind = order_kind::none;
  std::int32_t number = 0;  ///< For the CPU, the row of its result. If fetched ahead, the expert, counted as `evicted`.
  std::int32_t done = 0;    ///< Its first so many bytes have been fetched ahead.
};

/// In VRAM. The experts are cut into pieces, which warps claim in order and then always finish. So the count at which
/// the list is stopped tells what will have arrived.
struct ahead_list {
  static constexpr int piece_bytes = 4096;
  static constexpr std::uint32_t stopped = 1U << 31;

  std::uint32_t claimed;
  std::int32_t finished[max_ahead];  ///< Pieces.
  expert_order orders[max_ahead];    ///< Those with a slot come first.
};

/// One layer's, in mapped memory. The host clears the flags before each step; each has a cache line to itself.
struct miss_mailbox {
  alignas(64) std::uint32_t posted;
  alignas(64) std::uint32_t ordered;
  alignas(64) std::uint32_t computed;
  alignas(64) std::uint32_t ordered_ahead;
  alignas(64) std::uint32_t foresees;  ///< Whether the post has early logits. The GPU then waits for `ordered_ahead`.
  std::uint32_t claimed;               ///< Of what was ordered ahead for this layer.
  std::int32_t chosen[max_step_pairs];
  std::uint8_t absent[max_step_pairs];  ///< One that was fetched ahead may have come too late for the router.
  alignas(64) expert_order orders[max_step_pairs];
  alignas(64) expert_order ahead[max_ahead];
};

/// The mapped memory of all layers. One layer at a time uses `rows` and `results`, since the GPU waits for both.
struct miss_channel {
  miss_mailbox* mailboxes = nullptr;  ///< (layers)
  activations rows{};                 ///< (max_step_rows, width), as values and as codes
  float* results = nullptr;           ///< (max_step_rows * experts used, width)
  std::uint32_t* gave_up = nullptr;   ///< Set by the GPU when the host misses its deadline.
  std::uint64_t patience = 0;         ///< That deadline, in nanoseconds.
  float* logits = nullptr;            ///< (layers, 2, max_step_rows, experts)

  /// The layer's own, or the early ones of the next.
  MORAINE_INLINE float* logits_of(int layer, int experts, bool early) const {
    return logits + at(2 * layer + (early ? 1 : 0), max_step_rows * experts);
  }
};

namespace op {

/// Posts the picks, takes the orders, and brings `addresses` up to date with them.
struct post_misses {
  miss_channel channel;
  int layer, experts, pairs;
  const std::int32_t* chosen;  // (pairs)
  const expert_tile* hits;     // (pairs)
  activations in;
  const std::byte** addresses;  // (layers, experts)
  expert_order* orders;         // (pairs), in VRAM
  expert_tile* fetched;         // (pairs)
  const float *logits, *early;  // (in.rows, experts). The second may be null.
  ahead_list* ahead;            // Unless null, it is stopped.
};

struct fetch_experts {
  const expert_order* orders;
  int pairs;
  std::int64_t first, end;  // The bytes to move of each: multiples of 16.
};

/// Takes the orders for the next layer, and takes the experts that they evict out of `addresses`.
struct order_ahead {
  miss_channel channel;
  int layer;
  const std::byte** addresses;
  ahead_list* list;
};

/// Works through the list until it is stopped, and enters each expert that is whole in `addresses`.
struct fetch_ahead {
  ahead_list* list;
  int bytes;  // Of each: a multiple of 16.
  const std::byte** addresses;
  double link_rate;  // Bytes a second.
};

/// Asks for weights to be read into the L2 cache, in order: as many as the time that the misses take allows.
struct warm_cache {
  struct range {
    const std::byte* start;
    std::int64_t bytes;
  };

  const expert_order* orders;
  int pairs;
  std::int64_t bytes_a_miss;
  range ranges[4];
  std::int64_t most_bytes = 0;  // The backend's to set.
};

/// Waits for the pairs that the CPU took, and copies their results.
struct collect_results {
  miss_channel channel;
  int layer, pairs, width;
  const expert_order* orders;
  float* results;  // (pairs, width)
};

}  // namespace op
}  // namespace moraine::detail
