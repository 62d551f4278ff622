// Hollow models with the shapes and formats of published files of other architectures than Flash-Next's.
#pragma once

#include "model/hollow_model.hpp"
#include "moraine/format/list.hpp"

namespace moraine::test {

/// It starts with the keys of a tiny model, and no tensors.
class published_model : public hollow_model {
 protected:
  using enum format_id;

  published_model(std::string_view tiny, std::initializer_list<std::pair<const char*, std::uint32_t>> numbers) {
    const gguf::model file(fixture(tiny));
    values = file.meta().encoded();
    tensors.clear();
    prefix_ = file.meta().get<std::string>("general.architecture") + ".";
    for (const auto& [key, value] : numbers) set_own(key, value);
  }

  template <class T>
  void set_own(const std::string& key, const T& value) {
    values[prefix_ + key] = gguf_encode(value);
  }

  /// To the present `layer`, if there is one.
  void add(const std::string& name, format_id format, int columns, int rows = 1, int count = 1) {
    const std::uint64_t bytes = info_of(format).row_bytes(columns) * rows * count;
    tensors.push_back({layer < 0 ? name : message("blk.", layer, '.', name), {columns, rows, count, 1}, format, bytes});
  }

  void add_biased(const std::string& name, format_id format, int columns, int rows, int count = 1) {
    add(name + ".weight", format, columns, rows, count);
    add(name + ".bias", f32, rows, count);
  }

  void add_gains(std::initializer_list<std::string> names, int width) {
    for (const std::string& name : names) add(name + ".weight", f32, width);
  }

  int layer = -1;

 private:
  std::string prefix_;
};

struct gpt_oss_120b : published_model {
  static constexpr int width = 2880, experts = 128;

  gpt_oss_120b()
      : published_model("gpt-oss-tiny/gpt-oss-tiny-mxfp4.gguf", {{"block_count", 36},
                                                                 {"context_length", 131'072},
                                                                 {"embedding_length", width},
                                                                 {"attention.head_count", 64},
                                                                 {"attention.head_count_kv", 8},
                                                                 {"attention.sliding_window", 128},
                                                                 {"rope.scaling.original_context_length", 4096},
                                                                 {"expert_count", experts},
                                                                 {"expert_feed_forward_length", width}}) {
    for (const char* name : {"token_embd.weight", "output.weight"}) add(name, q8_0, width, 201'088);
    add_gains({"output_norm"}, width);
    for (layer = 0; layer < 36; ++layer) {
      add_gains({"attn_norm", "post_attention_norm"}, width);
      add_biased("attn_q", q8_0, width, 4096);
      for (const char* name : {"attn_k", "attn_v"}) add_biased(name, q8_0, width, 512);
      add_biased("attn_output", q8_0, 4096, width);
      add("attn_sinks.weight", f32, 64);
      add_biased("ffn_gate_inp", f32, width, experts);
      for (const char* name : {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"})
        add_biased(name, mxfp4, width, width, experts);
    }
    BOOST_REQUIRE_EQUAL(tensors.size(), 687U);
  }
};

/// 26B-A4B with experts, and otherwise 31B, both in Q4_0.
struct large_gemma4 : published_model {
  explicit large_gemma4(bool routed)
      : published_model("gemma4-tiny/gemma4-dense-tiny-f16.gguf", {{"attention.sliding_window", 1024}}) {
    const int layers = routed ? 30 : 60, width = routed ? 2816 : 5376, dense = routed ? 2112 : 21'504,
              heads = routed ? 16 : 32;
    add("token_embd.weight", q6_k, width, 262'144);
    add("rope_freqs.weight", f32, 256);
    add_gains({"output_norm"}, width);
    std::vector<std::int32_t> slides, kv_heads;
    for (layer = 0; layer < layers; ++layer) {
      const int size = slides.emplace_back(layer % 6 != 5) != 0 ? 256 : 512;
      const int keys = size * kv_heads.emplace_back(heads / (size == 256 ? 2 : 8));
      add_gains({"attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"}, width);
      add_gains({"attn_q_norm", "attn_k_norm"}, size);
      add("layer_output_scale.weight", f32, 1);
      add("attn_q.weight", q4_0, width, heads * size);
      add("attn_k.weight", q4_0, width, keys);
      if (size == 256) add("attn_v.weight", q4_0, width, keys);
      add("attn_output.weight", q4_0, heads * size, width);
      for (const char* name : {"ffn_gate.weight", "ffn_up.weight"}) add(name, q4_0, width, dense);
      add("ffn_down.weight", q4_0, dense, width);
      if (routed) add_experts(width);
    }
    for (const auto& [key, value] : {std::pair{"block_count", layers},
                                     {"embedding_length", width},
                                     {"feed_forward_length", dense},
                                     {"attention.head_count", heads},
                                     {"expert_count", routed ? 128 : 0},
                                     {"expert_used_count", 8}})
      set_own(key, value);
    set_own("attention.sliding_window_pattern", slides);
    set_own("attention.head_count_kv", kv_heads);
    BOOST_REQUIRE_EQUAL(tensors.size(), routed ? 658U : 833U);
  }

 private:
  void add_experts(int width) {
    add_gains({"pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"}, width);
    add("ffn_gate_inp.weight", f32, width, 128);
    add("ffn_gate_inp.scale", f32, width);
    add("ffn_gate_up_exps.weight", q4_0, width, 2 * 704, 128);
    add("ffn_down_exps.weight", q4_0, 704, width, 128);
    add("ffn_down_exps.scale", f32, 128);
  }
};

/// In Q4_K and Q6_K. Files of late 2025 are `merged`.
struct qwen3_coder_next : published_model {
  static constexpr int width = 2048, experts = 512;

  explicit qwen3_coder_next(bool merged)
      : published_model("qwen3next-tiny/qwen3next-tiny-f16.gguf", {{"block_count", 48},
                                                                   {"embedding_length", width},
                                                                   {"attention.head_count", 16},
                                                                   {"attention.head_count_kv", 2},
                                                                   {"full_attention_interval", 4},
                                                                   {"ssm.group_count", 16},
                                                                   {"ssm.time_step_rank", 32},
                                                                   {"expert_count", experts},
                                                                   {"expert_used_count", 10},
                                                                   {"expert_feed_forward_length", 512},
                                                                   {"expert_shared_feed_forward_length", 512}}) {
    for (const char* name : {"token_embd.weight", "output.weight"}) add(name, q6_k, width, 151'936);
    add_gains({"output_norm"}, width);
    for (layer = 0; layer < 48; ++layer) {
      add_gains({"attn_norm", "post_attention_norm", "ffn_gate_inp_shexp"}, width);
      layer % 4 == 3 ? add_attention() : add_delta_net(merged);
      add("ffn_gate_inp.weight", f32, width, experts);
      for (const auto& [kind, count] : {std::pair{"exps", experts}, {"shexp", 1}}) {
        for (const char* part : {"gate", "up"})
          add(message("ffn_", part, '_', kind, ".weight"), q4_k, width, 512, count);
        add(message("ffn_down_", kind, ".weight"), layer % 2 == 0 ? q6_k : q4_k, 512, width, count);
      }
    }
    BOOST_REQUIRE_EQUAL(tensors.size(), merged ? 807U : 843U);
  }

 private:
  void add_attention() {
    add("attn_q.weight", q4_k, width, 8192);
    for (const char* name : {"attn_k.weight", "attn_v.weight"}) add(name, q4_k, width, 512);
    add("attn_output.weight", q4_k, 4096, width);
    add_gains({"attn_q_norm", "attn_k_norm"}, 256);
  }

  void add_delta_net(bool merged) {
    add(merged ? "ssm_in.weight" : "attn_qkv.weight", q4_k, width, merged ? 12'288 : 8192);
    if (!merged) add("attn_gate.weight", q4_k, width, 4096);
    add("ssm_ba.weight", q4_k, width, 64);
    add("ssm_conv1d.weight", f32, 4, 8192);
    for (const char* name : {"ssm_a", "ssm_dt.bias"}) add(name, f32, 32);
    add_gains({"ssm_norm"}, 128);
    add("ssm_out.weight", q4_k, 4096, width);
  }
};

/// Calls `body(name, file)` for each.
template <class Body>
void for_each_published(Body body) {
  body("gpt-oss-120b", gpt_oss_120b().open());
  body("Gemma 4 26B-A4B", large_gemma4(true).open());
  body("Gemma 4 31B", large_gemma4(false).open());
  body("Qwen3-Coder-Next", qwen3_coder_next(false).open());
  body("Qwen3-Coder-Next of late 2025", qwen3_coder_next(true).open());
}

}  // namespace moraine::test
