// From config.json and generation_config.json to GGUF's keys.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "moraine/convert/detail/text_files.hpp"
#include "moraine/gguf/writer.hpp"

namespace moraine::detail::convert {

/// The largest size of any one axis. Products of two then fit 64 bits with room to spare.
inline constexpr std::int64_t most_extent = 1 << 24;

inline std::int64_t read_extent(const json_field& field) { return field.integer(1, most_extent); }

inline gguf_value encode_count(std::int64_t count) { return gguf_encode(static_cast<std::uint32_t>(count)); }

/// The sizes of a model. Where a field is missing, the default is that of Hugging Face's `transformers`.
struct checkpoint_shape {
  explicit checkpoint_shape(const json_field& config) : architecture(config["model_type"].text()) {
    if (architecture != "llama" && architecture != "granitemoe") {
      config["model_type"].refuse("only llama, granitemoe and idefics3 checkpoints can be converted");
    }
    if (config["quantization_config"]) config["quantization_config"].refuse("convert the unquantized checkpoint");
    if (config["hidden_act"].text_or("silu") != "silu") config["hidden_act"].refuse("it must be silu");
    if (config["rope_interleaved"].flag_or(false)) config["rope_interleaved"].refuse();

    vocabulary = read_extent(config["vocab_size"]);
    layers = read_extent(config["num_hidden_layers"]);
    width = read_extent(config["hidden_size"]);
    ffn_width = read_extent(config["intermediate_size"]);
    heads = config["num_attention_heads"].integer(1, width);
    kv_heads = config["num_key_value_heads"] ? read_extent(config["num_key_value_heads"]) : heads;
    head_size = config["head_dim"] ? read_extent(config["head_dim"]) : width / heads;
    if (heads % kv_heads != 0) config["num_key_value_heads"].fail("must divide num_attention_heads");
    if (head_size % 2 != 0) config["head_dim"].fail("must be even, but comes to ", head_size);
    if (architecture == "granitemoe") experts = read_extent(config["num_local_experts"]);
    attention_bias = config["attention_bias"].flag_or(false);
    ffn_bias = config["mlp_bias"].flag_or(false);
    may_tie_head = config["tie_word_embeddings"].flag_or(true);
  }

  std::string architecture;
  std::int64_t vocabulary = 0, layers = 0, width = 0, ffn_width = 0, heads = 0, kv_heads = 0, head_size = 0;
  std::int64_t experts = 0;  ///< 0 for a dense model.
  bool attention_bias = false, ffn_bias = false;
  bool may_tie_head = false;  ///< The embedding stands in for a missing output matrix.
};

/// The rotary embedding, as either `rope_parameters` or the older `rope_theta` and `rope_scaling` give it.
class checkpoint_rope {
 public:
  explicit checkpoint_rope(const json_field& config)
      : rope_(config["rope_scaling"] ? config["rope_scaling"] : config["rope_parameters"]),
        type_field_(rope_["rope_type"] ? rope_["rope_type"] : rope_["type"]),
        type_(type_field_.text_or("default")),
        base_(rope_["rope_theta"].positive_or(config["rope_theta"].positive_or(10000))) {
    if (type_ != "default" && type_ != "linear" && type_ != "yarn" && type_ != "llama3") {
      type_field_.refuse("it must be default, linear, yarn or llama3");
    }
    for (const auto& share : {config["partial_rotary_factor"], rope_["partial_rotary_factor"]}) {
      if (share.positive_or(1) != 1) share.refuse();
    }
    if (type_ == "yarn") check_plain_yarn();
  }

  void add_keys(gguf_values& values, const std::string& prefix, std::int64_t context) const {
    values[prefix + "rope.freq_base"] = gguf_encode(base_);
    if (type_ != "linear" && type_ != "yarn") return;
    values[prefix + "rope.scaling.type"] = gguf_encode(type_);
    values[prefix + "rope.scaling.factor"] = gguf_encode(rope_["factor"].positive());
    if (type_ == "yarn") {
      const json_field original = rope_["original_max_position_embeddings"];
      values[prefix + "rope.scaling.original_context_length"] =
          encode_count(original ? read_extent(original) : context);
    }
  }

  /// What divides the frequency of each rotated pair. Empty unless the scaling is Llama 3's, which slows the pairs that
  /// turn less than `low` times in the original context, keeps those above `high`, and blends in between.
  std::vector<float> frequency_divisors(std::int64_t head_size) const {
    if (type_ != "llama3") return {};
    const double factor = rope_["factor"].positive();
    const double low = rope_["low_freq_factor"].positive(), high = rope_["high_freq_factor"].positive();
    const double context = read_extent(rope_["original_max_position_embeddings"]);
    if (high <= low) rope_["high_freq_factor"].fail("must be above low_freq_factor");

    std::vector<float> divisors;
    for (std::int64_t pair = 0; pair < head_size / 2; ++pair) {
      const double turns = context * std::pow(base_, -2.0 * pair / head_size) / (2 * std::numbers::pi);
      const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
      divisors.push_back(1 / (kept + (1 - kept) / factor));
    }
    return divisors;
  }

 private:
  void check_plain_yarn() const {
    if (rope_["beta_fast"].positive_or(32) != 32) rope_["beta_fast"].refuse();
    if (rope_["beta_slow"].positive_or(1) != 1) rope_["beta_slow"].refuse();
    if (!rope_["truncate"].flag_or(true)) rope_["truncate"].refuse();
    for (const char* key : {"attention_factor", "mscale", "mscale_all_dim"}) {
      if (rope_[key]) rope_[key].refuse();
    }
  }

  json_field rope_;
  json_field type_field_;
  std::string type_;
  float base_;
};

inline void add_model_keys(gguf_values& values, const json_field& config, const checkpoint_shape& model,
                           const checkpoint_rope& rope) {
  const std::string prefix = model.architecture + ".";
  const auto count = [&](const char* key, std::int64_t value) { values[prefix + key] = encode_count(value); };
  const auto number = [&](const char* key, float value) { values[prefix + key] = gguf_encode(value); };
  const json_field positions = config["max_position_embeddings"];
  const std::int64_t context = positions ? positions.integer(1, std::numeric_limits<std::int32_t>::max()) : 2048;

  values["general.architecture"] = gguf_encode(model.architecture);
  count("vocab_size", model.vocabulary);
  count("context_length", context);
  count("block_count", model.layers);
  count("embedding_length", model.width);
  count("feed_forward_length", model.ffn_width);
  count("attention.head_count", model.heads);
  count("attention.head_count_kv", model.kv_heads);
  count("attention.key_length", model.head_size);
  count("attention.value_length", model.head_size);
  number("attention.layer_norm_rms_epsilon", config["rms_norm_eps"].positive_or(1e-6F));
  count("rope.dimension_count", model.head_size);
  rope.add_keys(values, prefix, context);
  if (model.experts == 0) return;

  count("expert_count", model.experts);
  count("expert_used_count", config["num_experts_per_tok"].integer(1, model.experts));
  number("embedding_scale", config["embedding_multiplier"].positive_or(1));
  number("attention.scale", config["attention_multiplier"].positive_or(1));
  number("residual_scale", config["residual_multiplier"].positive_or(1));
  number("logit_scale", config["logits_scaling"].positive_or(1));
}

inline void add_sampling_keys(gguf_values& values, const json_field& generation) {
  const std::string prefix = "general.sampling.";
  constexpr std::pair<const char*, const char*> numbers[] = {
      {"temperature", "temp"}, {"top_p", "top_p"}, {"min_p", "min_p"}, {"repetition_penalty", "penalty_repeat"}};
  for (const auto& [field, key] : numbers) {
    if (generation[field]) values[prefix + key] = gguf_encode(generation[field].non_negative());
  }
  if (const json_field top_k = generation["top_k"]) {  // Both -1 and 0 are written for "no limit".
    values[prefix + "top_k"] = gguf_encode(std::max<std::int32_t>(0, top_k.integer(-1, most_extent)));
  }
  if (!generation["do_sample"].flag_or(true)) values[prefix + "temp"] = gguf_encode(0.0F);
}

}  // namespace moraine::detail::convert
