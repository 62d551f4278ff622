#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "moraine/core/error.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail {
namespace config_reading {

/// What an architecture's name implies. Everything else comes from the file.
struct architecture {
  std::string_view name;
  bool hybrid = false;  // Gated DeltaNet layers and gated attention.
  bool head_norms = false;
  bool adjacent_pairs = false;
  bool hyper_connections = false;
  bool granite_scales = false;
};

inline constexpr architecture architectures[] = {
    {.name = "qwen4exp", .hybrid = true, .head_norms = true, .hyper_connections = true},
    {.name = "qwen35moe", .hybrid = true, .head_norms = true},
    {.name = "qwen35", .hybrid = true, .head_norms = true},
    {.name = "qwen3moe", .head_norms = true},
    {.name = "qwen3", .head_norms = true},
    {.name = "granitemoe", .adjacent_pairs = true, .granite_scales = true},
    {.name = "llama", .adjacent_pairs = true},
};

/// The keys under the architecture's prefix, with their bounds.
class keys {
 public:
  /// With this bound on widths and the lower ones on counts, no product of two sizes passes 2^31.
  static constexpr int widest = 1 << 20;

  keys(const gguf::model& file, const std::string& architecture) : file_(file), prefix_(architecture + ".") {}

  bool has(const std::string& key) const { return file_.meta().contains(prefix_ + key); }

  template <class T>
  T get(const std::string& key) const {
    return file_.meta().get<T>(prefix_ + key);
  }

  template <class T>
  T get(const std::string& key, T fallback) const {
    return file_.meta().get<T>(prefix_ + key, std::move(fallback));
  }

  int count(const std::string& key, int most) const {
    if (file_.meta().is_array(prefix_ + key)) refuse(key, "differs by layer");
    const int value = get<int>(key);
    if (value < 1) reject(key, message("is ", value));
    if (value > most) refuse(key, message("is ", value, ", and the limit is ", most));
    return value;
  }

  /// A missing key and 0 both mean `fallback`.
  int count(const std::string& key, int most, int fallback) const {
    return get(key, 0) == 0 ? fallback : count(key, most);
  }

  float positive(const std::string& key, float fallback) const {
    const float value = get(key, 0.0F);
    if (value < 0) reject(key, "is negative");
    return value == 0 ? fallback : value;
  }

  template <class T>
  std::vector<T> list(const std::string& key, int least_size) const {
    auto values = get<std::vector<T>>(key);
    if (std::ssize(values) < least_size) reject(key, message("has ", values.size(), " entries, not ", least_size));
    return values;
  }

  [[noreturn]] void reject(const std::string& key, const std::string& why) const {
    throw damaged_file(message(file_.path().string(), ": damaged: ", prefix_, key, " ", why));
  }

  [[noreturn]] void refuse(const std::string& key, const std::string& why) const {
    throw unsupported(message(file_.path().string(), ": unsupported: ", prefix_, key, " ", why));
  }

 private:
  const gguf::model& file_;
  std::string prefix_;
};

inline void read_attention(const keys& in, const architecture& kind, model_config& out) {
  out.heads = in.count("attention.head_count", 1024);
  out.kv_heads = in.has("attention.head_count_kv") ? in.count("attention.head_count_kv", 1024) : out.heads;
  if (out.heads % out.kv_heads != 0) in.reject("attention.head_count_kv", "does not divide the head count");
  out.head_size = in.count("attention.key_length", op::max_head_size, out.width / out.heads);
  if (out.head_size == 0 || out.head_size > op::max_head_size || out.head_size % 16 != 0) {
    in.refuse("attention.key_length", message("is ", out.head_size, ", not a multiple of 16 up to 256"));
  }
  if (in.get("attention.value_length", out.head_size) != out.head_size) {
    in.refuse("attention.value_length", "differs from the key length");
  }
  out.attention_scale = in.positive("attention.scale", 1 / std::sqrt(static_cast<float>(out.head_size)));
  out.gated_attention = kind.hybrid;
  out.head_norms = kind.head_norms;

  const int rotated = in.count("rope.dimension_count", op::max_head_size, out.head_size);
  if (rotated % 2 != 0 || rotated > out.head_size) in.reject("rope.dimension_count", "does not fit a head");
  out.rope = {.pairs = rotated / 2, .adjacent = kind.adjacent_pairs, .base = in.positive("rope.freq_base", 10000)};
  const auto scaling = in.get<std::string>("rope.scaling.type", "linear");
  if (scaling != "none" && scaling != "linear" && scaling != "yarn") in.refuse("rope.scaling.type", "is " + scaling);
  if (scaling != "none") out.rope.factor = in.positive("rope.scaling.factor", 1);
  if (scaling == "yarn") {
    out.rope.yarn_length = in.count("rope.scaling.original_context_length", 1 << 30, out.trained_context);
  }
}

inline void read_delta(const keys& in, model_config& out) {
  const int layers = out.layer_count();
  if (in.has("attention.recurrent_layers")) {
    const auto flags = in.list<bool>("attention.recurrent_layers", layers);
    for (int l = 0; l < layers; ++l) out.layers[l].recurrent = flags[l];
  } else {
    const int interval = in.count("full_attention_interval", 1024, 4);
    for (int l = 0; l < layers; ++l) out.layers[l].recurrent = (l + 1) % interval != 0;
  }
  out.delta = {in.count("ssm.group_count", 1024), in.count("ssm.time_step_rank", 1024),
               in.count("ssm.state_size", op::max_head_size)};
  if (out.delta.size % group_size != 0) in.refuse("ssm.state_size", "is not a multiple of 32");
  out.delta_taps = in.count("ssm.conv_kernel", 16);
}

inline void read_indexer(const keys& in, model_config& out) {
  if (!in.has("attention.compress_ratios")) return;
  out.index_heads = in.count("attention.indexer.head_count", 256);
  out.index_size = in.count("attention.indexer.key_length", op::max_head_size);
  out.index_tokens = in.count("attention.indexer.top_k", keys::widest);
  if (out.index_size % group_size != 0 || out.index_size < 2 * out.rope.pairs) {
    in.refuse("attention.indexer.key_length", "is not a multiple of 32 that holds the rotated dimensions");
  }
  const auto ratios = in.list<unsigned>("attention.compress_ratios", out.layer_count());
  for (int l = 0; l < out.layer_count(); ++l) {
    if (out.layers[l].recurrent || ratios[l] == 0) continue;
    if (page_tokens % ratios[l] != 0 || out.index_tokens % ratios[l] != 0) {
      in.refuse("attention.compress_ratios", message("has ", ratios[l], ", which must divide 64 and the budget"));
    }
    out.layers[l].block_shift = std::countr_zero(ratios[l]);
  }
}

inline void read_ngrams(const keys& in, model_config& out) {
  const auto layers = in.get<std::vector<int>>("ple.layers", {});
  if (layers.empty()) return;
  if (layers.size() > 1) in.refuse("ple.layers", "names more than one layer");
  if (layers[0] < 0 || layers[0] >= out.layer_count()) in.reject("ple.layers", "names a layer that does not exist");
  out.layers[layers[0]].ngrams = true;
  auto& ngrams = out.ngrams;
  ngrams.order = in.count("ple.ngram_size", 8);
  if (ngrams.order < 2) in.reject("ple.ngram_size", "is 1");
  ngrams.heads_per_order = in.count("ple.heads_per_ngram", 64);
  ngrams.row_width = in.count("embedding_length_per_layer_input", 4096);
  ngrams.taps = in.count("ple.conv_kernel", 16);
  ngrams.reset = in.get<token>("ple.eos_token_id");
  ngrams.multipliers = in.list<std::uint64_t>("ple.layer_multipliers", ngrams.order);
  ngrams.head_rows = in.list<std::uint64_t>("ple.head_vocab_sizes", ngrams.heads());
  ngrams.head_offsets = in.list<std::uint64_t>("ple.head_offsets", ngrams.heads());
  if (std::ranges::count(ngrams.head_rows, 0) > 0) in.reject("ple.head_vocab_sizes", "has a zero");
}

inline void read_feed_forward(const keys& in, const architecture& kind, model_config& out) {
  out.experts = in.count("expert_count", op::max_experts, 0);
  if (out.experts == 0) {
    out.dense_width = in.count("feed_forward_length", keys::widest);
    return;
  }
  out.experts_used = in.count("expert_used_count", op::max_experts_used);
  if (out.experts_used > out.experts) in.reject("expert_used_count", "exceeds the expert count");
  const bool own_key = in.has("expert_feed_forward_length");
  out.expert_width = in.count(own_key ? "expert_feed_forward_length" : "feed_forward_length", keys::widest);
  out.dense_width = in.count("expert_shared_feed_forward_length", keys::widest, 0);
  out.gated_shared = kind.hybrid && out.dense_width > 0;
}

}  // namespace config_reading

model_config read_config(const gguf::model& file, std::optional<double> yarn_factor) {
  using namespace config_reading;
  model_config out;
  out.architecture = file.meta().get<std::string>("general.architecture");
  const auto* kind = std::ranges::find(architectures, out.architecture, &architecture::name);
  if (kind == std::end(architectures)) {
    std::string known;
    for (const auto& each : architectures) known += message(known.empty() ? "" : ", ", each.name);
    throw unsupported(
        message(file.path().string(), ": unsupported architecture '", out.architecture, "'. Moraine runs ", known));
  }

  const keys in(file, out.architecture);
  const int blocks = in.count("block_count", 1024);
  out.draft_layers = in.count("nextn_predict_layers", 1024, 0);
  if (out.draft_layers >= blocks) in.reject("nextn_predict_layers", "leaves no layers");
  out.layers.resize(blocks - out.draft_layers);
  out.trained_context = in.count("context_length", 1 << 30);
  out.width = in.count("embedding_length", 1 << 16);
  out.epsilon = in.get<float>("attention.layer_norm_rms_epsilon");
  if (out.epsilon <= 0) in.reject("attention.layer_norm_rms_epsilon", "is not positive");
  read_attention(in, *kind, out);
  if (yarn_factor) {
    if (!(*yarn_factor >= 1 && *yarn_factor <= 64)) throw unsupported("the YaRN factor must be from 1 to 64");
    if (out.rope.yarn_length == 0) out.rope.yarn_length = out.trained_context;
    out.rope.factor = *yarn_factor;
    out.trained_context = static_cast<int>(std::min(out.rope.yarn_length * *yarn_factor, 1e9));
  }
  read_feed_forward(in, *kind, out);
  if (kind->hybrid) {
    read_delta(in, out);
    out.second_norm = "post_attention_norm";
  }
  if (kind->hyper_connections) {
    out.streams = in.count("hyper_connection.count", 16);
    out.stream_rank = in.count("hyper_connection.low_rank", keys::widest);
    out.delta_silu_gate = false;
    read_indexer(in, out);
    read_ngrams(in, out);
  }
  if (kind->granite_scales) {
    out.embedding_scale = in.positive("embedding_scale", 1);
    out.residual_scale = in.positive("residual_scale", 1);
    out.logit_scale = 1 / in.positive("logit_scale", 1);
  }

  const auto* embedding = file.find("token_embd.weight");
  if (embedding == nullptr || embedding->shape[1] > 1 << 24) {
    throw damaged_file(message(file.path().string(), ": damaged: tensor token_embd.weight is missing or absurd"));
  }
  out.vocabulary = static_cast<int>(embedding->shape[1]);
  return out;
}

std::optional<model_config> with_draft_head(model_config config, const gguf::model& file) {
  const auto has = [&](const char* name) { return file.find(message("blk.", config.layer_count(), name)) != nullptr; };
  if (!has(".nextn.enorm.weight")) return std::nullopt;
  // Published heads do not agree on their own ratio, so that of the model serves.
  const int shift = std::ranges::max(config.layers, {}, &layer_kind::block_shift).block_shift;
  config.layers.push_back({.block_shift = has(".indexer.k_proj.weight") ? shift : -1, .drafts = true});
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
      const double low = std::max(0.0, std::floor(pair_with(32)));
      const double high = std::min(2.0 * rope.pairs - 1, std::ceil(pair_with(1)));
      stretched = std::clamp((i - low) / std::max(high - low, 0.001), 0.0, 1.0);
    }
    const double plain = std::pow(rope.base, -static_cast<double>(i) / rope.pairs);
    frequencies[i] = plain * (1 - stretched + stretched / rope.factor) / (divisors.empty() ? 1 : divisors[i]);
  }
  return frequencies;
}

float rope_magnitude(const rope_config& rope) {
  return rope.yarn_length > 0 && rope.factor > 1 ? 1 + 0.1 * std::log(rope.factor) : 1;
}

}  // namespace moraine::detail
