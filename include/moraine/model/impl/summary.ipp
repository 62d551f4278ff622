#pragma once

#include "moraine/model/summary.hpp"
#include "moraine/model/weights.hpp"

namespace moraine {

model_summary check_model(const gguf::model& file) {
  using namespace detail;
  const model_config config = read_config(file);
  auto memory = arena::counting();
  const model_weights weights = bind_weights(file, config, {}, memory);
  return {.architecture = config.architecture,
          .layers = config.layer_count(),
          .width = config.width,
          .vocabulary = config.vocabulary,
          .trained_context = config.trained_context,
          .experts = config.experts,
          .experts_used = config.experts_used,
          .largest_expert_bytes = largest_expert(weights.experts),
          .has_draft_head = with_draft_head(config, file).has_value(),
          .warnings = {}};
}

}  // namespace moraine
