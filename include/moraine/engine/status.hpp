// What an engine is doing, where its model is, and what it has done since it was made.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace moraine {

struct plan;

struct slot_status {
  bool busy = false;
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int read_tokens = 0;  ///< Of the prompt so far, the cached ones included.
  int answer_tokens = 0;
};

/// The saved prefixes in one memory.
struct prefix_store_status {
  int entries = 0;
  std::uint64_t bytes = 0;
};

struct engine_status {
  int waiting = 0;                 ///< Requests in the queue.
  std::vector<slot_status> slots;  ///< One for each of `plan::sequences`.
  prefix_store_status prefixes_in_vram, prefixes_in_ram, prefixes_on_disk;

  std::uint64_t requests = 0;       ///< That have ended, in any way.
  std::uint64_t cached_tokens = 0;  ///< Of prompts, taken from the prefix cache.
  std::uint64_t read_tokens = 0;    ///< Of prompts, computed.
  std::uint64_t answer_tokens = 0;
  double prompt_seconds = 0, answer_seconds = 0;  ///< Spent in steps of each kind.
  std::uint64_t drafted_tokens = 0, accepted_drafts = 0;
  std::uint64_t draft_rounds = 0;  ///< The times that a step held drafts for an answer.
  int longest_sequence = 0;        ///< In tokens, of prompt and answer.
  /// Where the experts that answers picked were found.
  std::uint64_t experts_in_vram = 0, experts_in_ram = 0, experts_on_disk = 0;

  std::uint64_t windows = 0, window_rows = 0;  ///< The steps of answers, and their tokens with all drafts.
  /// Parts of `answer_seconds`. Where the CPU and the link work on a layer's misses together, the slower one counts.
  double draft_seconds = 0, sampling_seconds = 0, cpu_expert_seconds = 0, link_seconds = 0, disk_seconds = 0;
};

/// A model that is being unloaded is `ready` until its memory is free.
enum class load_state { ready, loading, unloaded, failed };

struct residence {
  load_state state = load_state::ready;
  std::shared_ptr<const moraine::plan> plan{};  ///< The one in use. Null unless the model is `ready`.
  std::string failure{};                        ///< Why it has `failed`: the last load's error, or the fault.
};

/// The fastest memory that has an expert.
enum class expert_tier : char { vram = 'v', ram = 'r', disk = 'd' };

/// Of the routed experts, without the draft head's. Empty for a dense model, and for one that is not loaded.
struct expert_map {
  int layers = 0;
  int per_layer = 0;
  std::vector<expert_tier> tiers{};  ///< (layers, per_layer)
};

}  // namespace moraine
