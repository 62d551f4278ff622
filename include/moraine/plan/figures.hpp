// The figures by which the planner prices a placement and an estimate is made, each with its source. Those "on an H200"
// are for Flash-Next's IQ3_XXS shapes, on 48 and on 132 multiprocessors.
#pragma once

#include <algorithm>
#include <cmath>
#include <iterator>

#include "moraine/cuda/tuning/routing.hpp"

namespace moraine::detail::figures {

// ---- A step

// Round figures for a kernel in a graph, a layer's exchange with the host about its misses, and a change of processor.
inline constexpr double launch_seconds = 2e-6, mailbox_seconds = 15e-6, hand_over_seconds = 50e-6;
/// Handing out the jobs of a layer on the CPU, and the work between its products. A round figure.
inline constexpr double cpu_layer_seconds = 200e-6;
using cuda::unpacking_rate;
/// Of a card's stated rate, what a read reaches: 0.93 on an H100.
inline constexpr double vram_share = 0.9;
/// Of the KV that a step reads, the share that its cache in VRAM lacks. A round figure.
inline constexpr double kv_cache_misses = 0.25;
/// Bytes a second of a step's few experts on the CPU, however fast its RAM: 24e9 on six AVX2 threads of a Xeon.
inline constexpr double most_cpu_expert_rate = 25e9;
/// The driver copies RAM that is not pinned on one thread. Not measured.
inline constexpr double unpinned_rate = 10e9;
/// One token's rows of an n-gram table take so much longer each than a prompt's: on one disk.
inline constexpr double shallow_queue = 4;

/// Where RAM holds every expert, the share of misses that fetching ahead can spare (on an H200, those waited for fell
/// from 1.97 a layer to 0.92), and the share of a step's own time in which the link is free for that. A round figure.
inline constexpr double foreseen_misses = 0.53, link_free = 0.6;

/// The share of picks that miss a cache with this share of the experts. The points follow the hit rates published
/// for Flash-Next with LRU caches.
inline double miss_rate(double held) {
  constexpr double points[][2] = {{0, 1}, {0.02, 0.7}, {0.125, 0.33}, {0.25, 0.19}, {0.37, 0.09}, {1, 0}};
  const auto* next =
      std::find_if(points + 1, std::end(points) - 1, [&](const auto& point) { return held <= point[0]; });
  const auto &low = next[-1], &high = next[0];
  return low[1] + (high[1] - low[1]) * (held - low[0]) / (high[0] - low[0]);
}

// ---- Drafts

/// How often a draft is right, and the misses that its row brings, as a share of the first row's.
struct draft_source {
  double chance, misses;
};

// The head's chance is the published one. Its misses are those at which it breaks even on 12 GiB and 48 multiprocessors
// of an H200, as it was measured to. Lookup is nearly always right, but finds something for few tokens.
inline constexpr draft_source by_head{0.65, 1.4}, by_lookup{0.9, 0.85};
inline constexpr double lookup_share = 0.1;
/// A smaller gain of the head is within the error of these figures.
inline constexpr double head_margin = 1.03;
// What a further row adds to the time that all rows share, on an H100, and about what taking wrong drafts back adds.
inline constexpr double further_row = 0.19, replay = 0.03;

// ---- A prompt

// On an H200, with all that is not a product: operations a second on each multiprocessor, with plain products and with
// exact ones. They are from prompts of 32,768 tokens, with and without --exact-weights.
inline constexpr double plain_rate = 2.9e12, exact_rate = 1.35e12;
// Seconds on one multiprocessor to get a weight ready for any number of tokens, and the bytes that this moves. The
// first is the cost of rewriting in the experts' plain products, and the second is fitted to prompts of 1,024.
inline constexpr double rewriting_seconds = 115e-12, unpacking_seconds = 45e-12, rewriting_bytes = 2.3;
/// Between kernels, for each layer and column: 50 MB a token.
inline constexpr double activation_bytes = 400;
/// A product's last blocks leave the GPU partly idle, which costs several times a step's launch.
inline constexpr double batch_launch_seconds = 10 * launch_seconds;
/// A thread's rate on a prompt, over `machine::core_rate`: Granite on a Xeon without VNNI.
inline constexpr double cpu_prompt_gain = 3.5;

/// The share of a layer's experts that a text uses, given the mean number of picks for each. It is within 3 points of
/// Flash-Next's routing on code from 0.08 to 1.25 picks (4 to 64 tokens), and gives 83% for 2,048 tokens.
inline double used_share(double picks) { return 1 / (1 + 2.7 * std::pow(picks, -0.7)); }

/// A multiprocessor's speed on a prompt, where an H200's is 1. For GeForce cards this is their clock over its 1.9 GHz,
/// less 12% for slower tensor cores. Turing also lacks BF16. Nothing here has been measured.
constexpr double prompt_pace(int architecture) {
  if (architecture == 90 || architecture == 100) return 1;
  return architecture >= 89 ? 1.15 : architecture >= 80 ? 0.8 : 0.4;
}

}  // namespace moraine::detail::figures
