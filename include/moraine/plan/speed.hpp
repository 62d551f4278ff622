// How fast a plan is likely to run, from the model's header and the machine's rates.
#pragma once

#include <cstdint>
#include <vector>

#include "moraine/plan/plan.hpp"

namespace moraine {

/// Routed experts, each counted in the fastest tier that holds it while the context is free.
struct expert_counts {
  int vram = 0, ram = 0, ssd = 0;
};

expert_counts count_experts(const stage_plan& stage);
expert_counts count_experts(const plan& chosen);

struct prompt_speed {
  int tokens;
  double per_second;  ///< For a prompt of which nothing is cached.
};

struct speed_estimate {
  double decode = 0;  ///< Tokens a second of one answer after 4,096, with the draft head if it is loaded.
  std::vector<prompt_speed> prompts;  ///< Of 256, 1,024, 4,096 and 32,768 tokens, as far as the context goes.
  expert_counts experts;
};

/// A pure function of the file's header. `chosen` must be a plan for this file, and has the GPUs' rates.
speed_estimate estimate_speed(const gguf::model& file, const machine& host, const plan& chosen);

/// The work that a token takes, without the draft head.
struct model_shape {
  int layers = 0, width = 0, vocabulary = 0;
  int experts = 0, experts_used = 0;  ///< Of each layer.
  double dense_weights = 0;           ///< Of all layers, but for the routed experts.
  double picked_weights = 0;          ///< Of the routed experts that one token uses.
  int attention_width = 0;            ///< Query heads times their size, summed over the layers.
  int attention_reach = 0;            ///< The most tokens that one attends to. 0: all.
  int table_rows = 0;                 ///< Of an n-gram table, read from the file for each token.
  int launches = 12 * layers;         ///< Kernels in a step on a GPU.
};

struct model_work {
  model_shape shape;
  std::uint64_t dense_bytes = 0, expert_bytes = 0;
  std::uint64_t kv_token_bytes = 0;
};

/// The same, more roughly, for a model whose header is not at hand. Of its weights, `in_vram` bytes lie on the cards of
/// `host`, and `on_ssd` stay in the file.
speed_estimate estimate_speed(const model_work& work, const machine& host, std::uint64_t in_vram, std::uint64_t on_ssd,
                              int context);

/// Measures what `survey_machine` leaves at its defaults, in about 0.3 s: the rates of so many threads, and those of
/// the disk that `file` is on, unless that is null.
void time_machine(machine& host, int threads, const gguf::model* file = nullptr);

}  // namespace moraine
