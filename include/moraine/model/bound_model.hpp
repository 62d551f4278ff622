// Some consecutive layers, laid out in one processor's memory.
#pragma once

#include "moraine/model/experts.hpp"

namespace moraine::detail {

/// What decides the memory of some consecutive layers on one processor.
struct stage_shape {
  model_config config;
  target processor;
  sequence_limits lengths;
  pass_limits limits;
  bool offloads = false;       ///< A GPU that lacks some experts.
  bool deterministic = false;  ///< And computes them all itself.
  int common_override = 0;
  std::uint64_t picture_bytes = 0;  ///< The encoder's scratch, which lies where a span's does.

  /// Drafts come from the first so many tokens while the text keeps to them, since the output matrix is most of a
  /// draft's time. Tokenizers number theirs by frequency: in Qwen's, 98% of this project's code and docs lie below
  /// 65,536.
  int common_tokens() const { return std::min(config.vocabulary, common_override > 0 ? common_override : 65536); }
};

/// Everything about a stage that has an address, in the order in which it is laid out.
struct bound_model {
  const stage_shape& shape;
  model_weights weights;
  std::uint64_t dense_bytes;
  sequence_buffers sequences;
  draft_buffers drafts;
  expert_places places;
  std::byte* landing = nullptr;  ///< For missed experts that get no cache slot and may not go to the CPU.
  host_buffers host;

  bound_model(const gguf::model& file, const stage_shape& of, arena& memory, arena& host_memory)
      : shape(of),
        weights(bind_weights(file, of.config, of.processor, memory)),
        dense_bytes(memory.used()),
        sequences(memory, host_memory, of.config, of.lengths),
        drafts(memory, of.config, sequences, of.lengths.sequences),
        places{memory.take<const std::byte*>(of.config.all_experts()), of.offloads,
               of.offloads ? memory.take<ahead_list>(1) : nullptr},
        host(host_memory, of.config, of.lengths, of.limits, of.offloads) {
    if (of.offloads && of.deterministic)
      landing = memory.take<std::byte>(step_experts(of.config) * largest_expert(weights.experts));
  }
};

}  // namespace moraine::detail
