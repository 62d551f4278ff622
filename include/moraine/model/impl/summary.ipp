#pragma once

#include "moraine/core/quote.hpp"
#include "moraine/model/summary.hpp"
#include "moraine/model/weights.hpp"
#include "moraine/text/tokenizer.hpp"

namespace moraine {
namespace {

std::vector<std::string> warnings_about(const gguf::model& file, const detail::model_config& config) {
  constexpr std::size_t most_shown = 8;
  const auto& keys = config.unknown_keys;
  std::vector<std::string> warnings;
  if (file.meta().get<std::string>("tokenizer.ggml.model", "") == "gpt2" && !file.meta().contains("tokenizer.ggml.pre"))
    warnings.push_back(file.path().string() + ": tokenizer.ggml.pre is missing, so the pre-tokenizer is guessed");
  if (keys.empty()) return warnings;
  std::string text = file.path().string() + ": these keys are unknown to Moraine, and ignored:";
  for (std::size_t i = 0; i < std::min(keys.size(), most_shown); ++i) text += " " + detail::quote(keys[i]);
  if (keys.size() > most_shown) text += detail::message(" and ", keys.size() - most_shown, " more");
  warnings.push_back(text);
  return warnings;
}

}  // namespace

model_summary check_model(const gguf::model& file) {
  using namespace detail;
  const model_config config = read_config(file);
  const model_weights weights = check_weights(file, config);
  if (file.meta().contains("tokenizer.ggml.model")) tokenizer::check_keys(file.meta());
  return {.architecture = config.architecture,
          .layers = config.layer_count(),
          .width = config.width,
          .vocabulary = config.vocabulary,
          .trained_context = config.trained_context,
          .experts = config.experts,
          .experts_used = config.experts_used,
          .largest_expert_bytes = largest_expert(weights.experts),
          .has_draft_head = with_draft_head(config, file).has_value(),
          .warnings = warnings_about(file, config)};
}

}  // namespace moraine
