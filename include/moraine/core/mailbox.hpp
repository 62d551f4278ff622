// How a decode step on the GPU hands its missed experts to the host without leaving its graph.
//
// The GPU posts a layer's picks. If some are not in VRAM, it also sends the rows and waits for an order for each pair:
// fetch the expert into a cache slot, or leave it to the CPU. Meanwhile other branches compute the hits.
#pragma once

#include "moraine/core/ops.hpp"

namespace moraine::detail {

/// Up to this many rows are a step, as in decoding: on the GPU they take the kernels that are bound by memory.
inline constexpr int max_step_rows = 8;
inline constexpr int max_step_pairs = max_step_rows * op::max_experts_used;

enum class order_kind : std::int32_t {
  none,      ///< A hit, or an expert that an earlier pair fetches.
  on_cpu,    ///< The result comes from the host.
  visit,     ///< Fetch it for this step only.
  stay,      ///< Fetch it into the cache.
  exchange,  ///< The same, and leave the evicted expert where this one was, as RAM has no other copy.
};

struct alignas(8) expert_order {
  std::byte* slot = nullptr;    ///< Where the GPU is to find the expert; null for a hit and for the CPU.
  std::byte* source = nullptr;  ///< Mapped RAM to fetch it from.
  std::int32_t evicted = -1;    ///< The slot's last expert, counted over all layers, if it had one.
  order_kind kind = order_kind::none;
};

/// One layer's, in mapped memory. The host clears the flags before each step; each has a cache line to itself.
struct miss_mailbox {
  alignas(64) std::uint32_t posted;
  alignas(64) std::uint32_t ordered;
  alignas(64) std::uint32_t computed;
  alignas(64) std::int32_t chosen[max_step_pairs];
  expert_order orders[max_step_pairs];
};

/// The mapped memory of all layers. One layer at a time uses `rows` and `results`, since the GPU waits for both.
struct miss_channel {
  miss_mailbox* mailboxes = nullptr;  ///< (layers)
  activations rows{};                 ///< (max_step_rows, width), as values and as codes
  float* results = nullptr;           ///< (max_step_rows * experts used, width)
  std::uint32_t* gave_up = nullptr;   ///< Set by the GPU when the host misses its deadline.
  std::uint64_t patience = 0;         ///< That deadline, in nanoseconds.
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
};

struct fetch_experts {
  const expert_order* orders;
  int pairs;
  std::int64_t first, end;  // The bytes to move of each: multiples of 16.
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
