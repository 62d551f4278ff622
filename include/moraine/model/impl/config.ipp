#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "moraine/core/error.hpp"
#include "moraine/model/arch/list.hpp"
#include "moraine/model/arch/other_keys.hpp"

namespace moraine::detail {
namespace {

void stretch_with_yarn(model_config& config, double factor) {
  if (!(factor >= 1 && factor <= 64)) throw unsupported("the YaRN factor must be from 1 to 64");
  int length = config.trained_context;
  for (layer_config& layer : config.layers) {
    if (layer.recurrent() || layer.attention.rope.local) continue;
    rope_config& rope = layer.attention.rope;
    if (rope.yarn_length == 0) rope.yarn_length = config.trained_context;
    rope.factor = factor;
    length = rope.yarn_length;
  }
  config.trained_context = static_cast<int>(std::min(length * factor, 1e9));
}

}  // namespace

model_config read_config(const gguf::model& file, std::optional<double> yarn_factor) {
  model_config out;
  out.architecture = file.meta().get<std::string>("general.architecture");
  const auto* kind = std::ranges::find(arch::all, out.architecture, &arch::architecture::name);
  if (kind == std::end(arch::all)) {
    std::string known;
    for (const auto& each : arch::all) known += message(known.empty() ? "" : ", ", each.name);
    throw unsupported(message(file.path().string(), ": unsupported architecture ", quote(out.architecture),
                              ". Moraine runs ", known));
  }

  const arch::keys in(file, out.architecture);
  const int blocks = in.count("block_count", 1024);
  out.draft_layers = in.count("nextn_predict_layers", 1024, 0);
  if (out.draft_layers >= blocks) in.reject("nextn_predict_layers", "leaves no layers");
  out.layers.resize(blocks - out.draft_layers);
  out.trained_context = in.count("context_length", 1 << 30);
  out.width = in.count("embedding_length", 1 << 16);
  out.epsilon = static_cast<float>(in.number("attention.layer_norm_rms_epsilon"));
  if (out.epsilon <= 0) in.reject("attention.layer_norm_rms_epsilon", "is not positive");
  out.aliases = kind->aliases;
  kind->read(in, out);
  if (yarn_factor) stretch_with_yarn(out, *yarn_factor);

  const auto* embedding = file.find("token_embd.weight");
  if (embedding == nullptr || embedding->shape[1] > 1 << 24) {
    throw damaged_file(message(file.path().string(), ": damaged: tensor token_embd.weight is missing or absurd"));
  }
  out.vocabulary = static_cast<int>(embedding->shape[1]);
  out.unknown_keys = arch::judge_other_keys(in, out);
  return out;
}

std::optional<model_config> with_draft_head(model_config config, const gguf::model& file) {
  const auto has = [&](const char* name) { return file.find(message("blk.", config.layer_count(), name)) != nullptr; };
  if (!has(".nextn.enorm.weight")) return std::nullopt;
  // Published heads do not agree on their own ratio, so that of the model serves.
  layer_config head = std::ranges::max(config.layers, {}, [](const layer_config& each) {
    return std::pair(!each.recurrent(), each.attention.block_shift);
  });
  if (head.recurrent() || config.window > 0 || config.post_norms) return std::nullopt;
  if (!has(".indexer.k_proj.weight")) head.attention.block_shift = -1;
  head.ngrams = false;
  head.drafts = true;
  config.layers.push_back(head);
  return config;
}

std::vector<float> rope_frequencies(const rope_config& rope, std::span<const float> divisors) {
  // The pair that makes so many turns over the original length.
  const auto pair_with = [&](double turns) {
    return rope.pairs * std::log(rope.yarn_length / (2 * std::numbers::pi * turns)) / std::log(rope.base);
  };
  std::vector<float> frequencies(rope.pairs);
  for (int i = 0; i < rope.pairs; ++i) {
    double stretched = 1;
    if (rope.yarn_length > 0) {
      const double fast = pair_with(rope.fast_turns), slow = pair_with(rope.slow_turns);
      const double low = std::max(0.0, rope.whole_pairs ? std::floor(fast) : fast);
      const double high = std::min(2.0 * rope.pairs - 1, rope.whole_pairs ? std::ceil(slow) : slow);
      stretched = std::clamp((i - low) / std::max(high - low, 0.001), 0.0, 1.0);
    }
    const double plain = std::pow(rope.base, -static_cast<double>(i) / rope.pairs);
    frequencies[i] =
        plain * (1 - stretched + stretched / rope.factor) / (divisors.empty() || rope.local ? 1 : divisors[i]);
  }
  return frequencies;
}

double yarn_magnitude(double factor) { return factor > 1 ? 1 + 0.1 * std::log(factor) : 1; }

float rope_magnitude(const rope_config& rope) {
  return rope.gain * (rope.yarn_length > 0 ? yarn_magnitude(rope.factor) : 1);
}

}  // namespace moraine::detail
