// What becomes of the keys that an architecture does not read. docs/model-files.md has the same tables, with reasons.
#pragma once

#include <boost/algorithm/string/predicate.hpp>

#include "moraine/core/quote.hpp"
#include "moraine/model/arch/keys.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail::arch {

/// `pattern` may have one `*`.
constexpr bool matches(std::string_view pattern, std::string_view name) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

struct key_value {
  const gguf::metadata& meta;
  const std::string& key;
  const model_config& model;

  template <class Holds>
  bool each(Holds holds) const {
    return std::ranges::all_of(meta.numbers(key), holds);
  }
};

struct key_rule {
  std::string_view pattern;
  bool (*changes_nothing)(const key_value&);  ///< Otherwise the file is refused.
  std::string_view asks_for{};
};

inline bool harmless(const key_value& /*value*/) { return true; }
inline bool refused(const key_value& /*value*/) { return false; }

template <int... Neutral>
bool only(const key_value& value) {
  return value.each([](double number) { return ((number == Neutral) || ...); });
}

inline bool covers_context(const key_value& value) {
  return value.each([&](double window) { return window == 0 || window >= value.model.trained_context; });
}

inline bool has_three_axes(const key_value& value) {
  const auto sections = value.meta.numbers(value.key);
  return sections.size() < 4 || sections[3] == 0;
}

inline bool is_epsilon(const key_value& value) {
  return value.each([&](double number) { return number == 0 || static_cast<float>(number) == value.model.epsilon; });
}

inline bool is_vocabulary(const key_value& value) {
  return value.each([&](double size) { return size == 0 || size == value.model.vocabulary; });
}

inline bool is_silu(const key_value& value) {
  const auto name = value.meta.get<std::string>(value.key);
  return name == "silu" || name == "swish" || name == "swiglu";
}

inline bool is_usual_layout(const key_value& value) {
  const auto name = value.meta.get<std::string>(value.key);
  return name == "reference" || name == "Meta AI original pth";
}

inline bool is_model(const key_value& value) {
  const auto type = value.meta.get<std::string>(value.key);
  return type != "adapter" && type != "imatrix" && type != "mmproj";
}

/// After the architecture's name. The first match decides, and a key without one is refused.
inline constexpr key_rule own_rules[] = {
    // Sizes that the tensors' shapes confirm, and settings of what another key has to switch on.
    {"vocab_size", harmless},
    {"feed_forward_length", harmless},
    {"expert_feed_forward_length", harmless},
    {"expert_shared_feed_forward_length", harmless},
    {"expert_shared_count", harmless},
    {"expert_used_count", harmless},
    {"expert_group_used_count", harmless},
    {"full_attention_interval", harmless},
    {"embedding_length_per_layer_input", harmless},
    {"nextn_shared_target_tensors", harmless},
    {"ssm.inner_size", harmless},
    {"attention.layer_norm_epsilon", harmless},
    {"attention.sliding_window_pattern", harmless},
    {"attention.indexer.head_count", harmless},
    {"attention.indexer.key_length", harmless},
    {"attention.indexer.top_k", harmless},
    {"ple.ngram_size", harmless},
    {"ple.heads_per_ngram", harmless},
    {"ple.conv_kernel", harmless},
    {"ple.layer_multipliers", harmless},
    {"ple.head_*", harmless},
    {"ple.*_token_id", harmless},
    {"*_swa", harmless},
    {"rope.scale_linear", harmless},
    {"rope.scaling.factor", harmless},
    {"rope.scaling.finetuned", harmless},
    {"rope.scaling.original_context_length", harmless},
    {"rope.scaling.yarn_attn_factor", harmless},
    // Images and sound. In text, all axes of a position are equal.
    {"vision.*", harmless},
    {"audio.*", harmless},
    {"mm.*", harmless},
    {"vision_*_token_id", harmless},
    {"image_token_id", harmless},
    {"video_token_id", harmless},
    {"n_deepstack_layers", harmless},
    {"deepstack_mapping", harmless},
    {"mrope_sections", harmless},
    {"rope.mrope_section", harmless},
    {"rope.mrope_interleaved", harmless},
    {"rope.section_order", harmless},
    {"rope.dimension_sections", has_three_axes, "a fourth axis of positions"},
    // Heads for embeddings and scores, beside that for text.
    {"pooling_type", harmless},
    {"embedding_length_out", harmless},
    {"classifier.*", harmless},
    {"decision.*", harmless},
    // Ollama puts the architecture's name before other programs' notes.
    {"split.*", harmless},
    {"quantize.*", harmless},
    {"mradermacher.*", harmless},

    {"embedding_scale", only<0, 1>, "a scaled embedding"},
    {"residual_scale", only<0, 1>, "scaled blocks"},
    {"logit_scale", only<0, 1>, "scaled logits"},
    {"*_logit_softcapping", only<0>, "a soft cap"},
    {"swiglu_clamp*", only<0>, "a clamp in the FFN"},
    {"hidden_activation", is_silu, "another activation than SiLU"},
    {"use_parallel_residual", only<0>, "attention and FFN side by side"},
    {"tensor_data_layout", is_usual_layout, "another order of the weights"},
    {"vocab_size_unpadded", is_vocabulary, "masked logits"},
    {"leading_dense_block_count", only<0>, "dense layers before those with experts"},
    {"expert_weights_scale", only<0, 1>, "scaled experts"},
    {"expert_weights_norm", only<1>, "experts' weights that do not sum to 1"},
    {"norm_top_k_prob", only<1>, "experts' weights that do not sum to 1"},
    {"expert_gating_func", only<0, 1>, "another router than softmax"},
    {"expert_group_count", only<0, 1>, "experts that are chosen by group"},
    {"attention.causal", only<1>, "attention to later tokens"},
    {"attention.sliding_window", covers_context, "a sliding window"},
    {"attention.clamp_kqv", only<0>, "a clamp in attention"},
    {"attention.max_alibi_bias", only<0>, "ALiBi"},
    {"attention.rope_pattern", only<1>, "layers without positions"},
    {"attention.shared_kv_layers", only<0>, "layers that share their KV"},
    {"attention.recurrent_layers", only<0>, "recurrent layers"},
    {"attention.compress_ratios", only<0>, "sparse attention"},
    {"rope.scaling.alpha", only<0>, "NTK scaling"},
    {"rope.scaling.yarn_ext_factor", only<-1, 1>, "another blend in YaRN"},
    {"rope.scaling.yarn_log_multiplier", only<0>, "DeepSeek's form of YaRN"},
    {"ssm.norm_epsilon", is_epsilon, "a second epsilon"},
    {"ssm.v_head_reordered", only<1>, "another order of DeltaNet's value heads"},
};

/// All other keys. One without a match gets a warning, unless it `describes_weights`.
inline constexpr key_rule foreign_rules[] = {
    {"general.type", is_model, "something other than a model"},
    {"general.*", harmless},
    {"split.*", harmless},
    {"quantize.*", harmless},
    {"imatrix.*", harmless},
    {"mradermacher.*", harmless},
    {"clip.*", harmless},
    // The tokenizer applies these, or refuses what it lacks.
    {"tokenizer.chat_template*", harmless},
    {"tokenizer.huggingface.json", harmless},
    {"tokenizer.ggml.*_token", harmless},
    {"tokenizer.ggml.*_token_id", harmless},
    {"tokenizer.ggml.*_token_ids", harmless},
    {"tokenizer.ggml.model", harmless},
    {"tokenizer.ggml.pre", harmless},
    {"tokenizer.ggml.tokens", harmless},
    {"tokenizer.ggml.token_type*", harmless},
    {"tokenizer.ggml.merges", harmless},
    {"tokenizer.ggml.scores", harmless},
    {"tokenizer.ggml.suppress_tokens", harmless},
    {"tokenizer.ggml.add_space_prefix", harmless},
    {"tokenizer.ggml.clean_spaces", harmless},
    {"tokenizer.ggml.remove_extra_whitespaces", harmless},
    {"tokenizer.ggml.precompiled_charsmap", harmless},
    {"tokenizer.ggml.metaspace.prepend_scheme", harmless},
    {"tokenizer.ggml.normalizer.nfc", harmless},
    {"tokenizer.ggml.normalizer.lowercase", harmless},
    {"tokenizer.ggml.normalizer.strip_accents", harmless},

    // Read by model/rotations.hpp and gguf/detail/trellis_types.hpp.
    {"prism.hadamard.version", harmless},
    {"prism.hadamard.block_size", harmless},
    {"prism.hadamard.transform", harmless},
    {"prism.hadamard.axis", harmless},
    {"prism.hadamard.sign_mode", harmless},
    {"prism.hadamard.sign_widths", harmless},
    {"prism.hadamard.sign_values", harmless},
    {"prism.hadamard.weight_names", harmless},
    {"agention.trellis.state_bits", harmless},

    {"agention.encoder", harmless},
    {"prism.hadamard.tied_output", only<0>, "a rotated embedding as the output matrix"},
    {"prism.hadamard.gdn_v_grouped", only<0>, "a rotation of value heads in another order"},
    {"prism.hadamard.*", refused, "another rotation than that of a matrix's input"},
    {"agention.trellis.*", refused, "another trellis code"},
    {"adapter.*", refused, "an adapter"},
    {"xielu.*", refused, "another activation than SiLU"},
    {"diffusion.*", refused, "a diffusion model"},
};

/// Whether another program's key names a transform, or tensors of this file: then they are not stored as usual.
inline bool describes_weights(const gguf::model& file, const std::string& key) {
  if (boost::icontains(key, "hadamard") || boost::icontains(key, "rotat")) return true;
  const gguf_value& value = file.meta().encoded().at(key);
  if (value.kind != gguf_kind::string) return false;
  const auto names =
      value.is_array ? file.meta().get<std::vector<std::string>>(key) : std::vector{file.meta().get<std::string>(key)};
  return std::ranges::any_of(names, [&](const std::string& name) { return file.find(name) != nullptr; });
}

inline const key_rule* find_rule(std::span<const key_rule> rules, std::string_view name) {
  const auto found = std::ranges::find_if(rules, [&](const key_rule& each) { return matches(each.pattern, name); });
  return found == rules.end() ? nullptr : &*found;
}

/// Refuses a file with a key that would change the result and has not been applied.
/// Returns the keys of other programs that nothing is known about.
inline std::vector<std::string> judge_other_keys(const keys& in, const model_config& model) {
  const gguf::model& file = in.file();
  std::vector<std::string> unknown;
  for (const auto& [key, _] : file.meta().encoded()) {
    const bool own = key.starts_with(in.prefix());
    const std::string name = own ? key.substr(in.prefix().size()) : key;
    if (own && in.is_applied(name)) continue;
    const auto refuse = [&, shown = quote(key)](const auto&... why) {
      throw unsupported(message(file.path().string(), ": unsupported: the key ", shown, " ", why...));
    };
    if (const key_rule* rule = own ? find_rule(own_rules, name) : find_rule(foreign_rules, name)) {
      if (!rule->changes_nothing({file.meta(), key, model}))
        refuse("asks for ", rule->asks_for, ", which Moraine does not compute for ", model.architecture);
    } else if (own || describes_weights(file, key)) {
      refuse("is unknown to Moraine, and may change how the model must be computed");
    } else {
      unknown.push_back(key);
    }
  }
  return unknown;
}

}  // namespace moraine::detail::arch
