// A small Flash-Next with random weights, in which each layer has its own format.
#pragma once

#include <cmath>
#include <random>

#include "moraine/core/half.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/gguf/detail/trellis_types.hpp"
#include "moraine/gguf/writer.hpp"

namespace moraine::detail {

/// Random blocks whose weights have a mean near 0 and an RMS near `rms`. It needs no knowledge of where a format keeps
/// its scales: some bytes are drawn anew at a time, and stay if the block still decodes so.
inline std::vector<std::byte> random_blocks(const format_info& format, int count, double rms, std::mt19937& random) {
  constexpr int rounds = 24, most_draws = 1 << 22;
  const auto size = static_cast<std::size_t>(format.block_bytes);
  std::vector<float> weights(format.weights_per_block);
  std::vector<std::byte> block(size), all;
  const auto redraw = [&](std::size_t bytes) {
    std::vector<std::byte> next = block;
    for (std::size_t i = 0, first = random(); i < bytes; ++i)
      next[(first + i) % size] = static_cast<std::byte>(random());
    decode(format.id, next.data(), weights);
    double sum = 0, squares = 0;
    for (const double each : weights) sum += each, squares += each * each;
    const double own = std::sqrt(squares / format.weights_per_block);
    const bool suits = own > 0.7 * rms && own < 1.4 * rms && std::abs(sum) < 0.3 * own * format.weights_per_block;
    if (suits) block = std::move(next);
    return suits;
  };
  for (int draws = 0; !redraw(size); ++draws) {
    if (draws == most_draws) throw error(message("the check found no weights of a usual size in ", format.name));
  }
  while (all.size() < count * size) {
    for (int round = 0; round < rounds; ++round) redraw(size / 8 + 1);
    all.insert(all.end(), block.begin(), block.end());
  }
  return all;
}

class sample_model {
 public:
  /// Layers take `formats` in turn.
  explicit sample_model(std::span<const format_id> formats)
      : layers_(round_up(static_cast<int>(formats.size()), attention_interval)) {
    add("token_embd.weight", {width, vocabulary}, format_id::f16);
    add("per_layer_token_embd.weight", {table_width, table_heads * table_rows}, format_id::f16);
    add_read("output_hc", false);
    add("output.weight", {width, vocabulary}, formats.back());
    for (int l = 0; l < layers_; ++l) add_layer(l, formats[l % formats.size()]);
  }

  void write(const std::filesystem::path& path) {
    gguf_writer out(path, keys(), tensors_);
    for (const gguf::tensor& each : tensors_) out.write(is_float(each.format) ? floats(each) : blocks(each));
    out.commit();
  }

 private:
  // Every row is a multiple of the longest block. Heads have Flash-Next's sizes.
  static constexpr int width = 256, vocabulary = 512, streams = 4, rank = 32, attention_interval = 4;
  static constexpr int heads = 4, kv_heads = 2, head_size = 256, index_heads = 4, index_size = 128;
  static constexpr int key_heads = 2, value_heads = 6, state_size = 128, taps = 4;
  static constexpr int experts = 8, expert_width = 256, table_heads = 8, table_width = 32, table_rows = 101;

  gguf_values keys() const {
    gguf_values values{{"general.architecture", gguf_encode(std::string("qwen4exp"))},
                       {std::string(trellis_key), gguf_encode(std::uint32_t{trellis_state_bits})}};
    const auto set = [&](const std::string& key, const auto& value) { values["qwen4exp." + key] = gguf_encode(value); };
    for (const auto& [key, count] : std::initializer_list<std::pair<const char*, std::uint32_t>>{
             {"block_count", layers_},
             {"context_length", 4096},
             {"embedding_length", width},
             {"full_attention_interval", attention_interval},
             {"attention.head_count", heads},
             {"attention.head_count_kv", kv_heads},
             {"attention.key_length", head_size},
             {"attention.value_length", head_size},
             {"attention.indexer.head_count", index_heads},
             {"attention.indexer.key_length", index_size},
             {"attention.indexer.top_k", 64},
             {"rope.dimension_count", 64},
             {"ssm.conv_kernel", taps},
             {"ssm.state_size", state_size},
             {"ssm.group_count", key_heads},
             {"ssm.time_step_rank", value_heads},
             {"ssm.inner_size", value_heads * state_size},
             {"expert_count", experts},
             {"expert_used_count", 2},
             {"expert_feed_forward_length", expert_width},
             {"expert_shared_feed_forward_length", expert_width},
             {"hyper_connection.count", streams},
             {"hyper_connection.low_rank", rank},
             {"ple.ngram_size", 3},
             {"ple.heads_per_ngram", table_heads / 2},
             {"ple.conv_kernel", taps},
             {"ple.eos_token_id", 0},
             {"embedding_length_per_layer_input", table_width}}) {
      set(key, count);
    }
    set("attention.layer_norm_rms_epsilon", 1e-6F);
    set("attention.compress_ratios", std::vector<std::int32_t>(layers_, 4));
    set("rope.freq_base", 1e4F);
    set("ple.layers", std::vector<std::int32_t>{1});
    set("ple.layer_multipliers", std::vector<std::uint64_t>{1'000'003, 10'000'019, 100'000'007});
    set("ple.head_vocab_sizes", std::vector<std::uint64_t>(table_heads, table_rows));
    std::vector<std::uint64_t> offsets(table_heads);
    for (int head = 0; head < table_heads; ++head) offsets[head] = at(head, table_rows);
    set("ple.head_offsets", offsets);
    return values;
  }

  void add(const std::string& name, std::array<int, 3> shape, format_id format = format_id::f32) {
    tensors_.push_back({prefix_ + name, {shape[0], std::max(1, shape[1]), std::max(1, shape[2]), 1}, format});
  }

  void add_read(const std::string& name, bool injects) {
    add(name + "_norm.weight", {streams * width});
    add(name + "_down.weight", {streams * width, rank}, format_id::bf16);
    add(name + "_up.weight", {rank, streams * width}, format_id::bf16);
    if (injects) add(name + "_inject.weight", {streams * width, streams}, format_id::bf16);
  }

  void add_layer(int layer, format_id format) {
    prefix_ = message("blk.", layer, ".");
    add_read("hc_attn", true);
    add_read("hc_ffn", true);
    if (layer == 1) add_ngrams();
    (layer + 1) % attention_interval == 0 ? add_attention(format) : add_delta_net(format);
    add("ffn_gate_inp.weight", {width, experts}, format_id::bf16);
    add("ffn_gate_inp_shexp.weight", {width}, format_id::bf16);
    for (const auto& [kind, count] : {std::pair{"exps", experts}, {"shexp", 1}}) {
      add(message("ffn_gate_", kind, ".weight"), {width, expert_width, count}, format);
      add(message("ffn_up_", kind, ".weight"), {width, expert_width, count}, format);
      add(message("ffn_down_", kind, ".weight"), {expert_width, width, count}, format);
    }
  }

  void add_ngrams() {
    add("ple_key.weight", {table_heads * table_width, streams * width}, format_id::bf16);
    add("ple_value.weight", {table_heads * table_width, width}, format_id::bf16);
    for (const char* name : {"key", "query", "conv"}) add(message("ple_norm_", name, ".weight"), {streams * width});
    add("ple_conv1d.weight", {taps, streams * width});
  }

  void add_attention(format_id format) {
    add("attn_q.weight", {width, 2 * heads * head_size}, format);
    add("attn_k.weight", {width, kv_heads * head_size}, format);
    add("attn_v.weight", {width, kv_heads * head_size}, format);
    add("attn_output.weight", {heads * head_size, width}, format);
    add("indexer.q_proj.weight", {width, index_heads * index_size}, format_id::bf16);
    add("indexer.k_proj.weight", {width, index_size}, format_id::bf16);
    for (const char* name : {"q", "k"}) {
      add(message("attn_", name, "_norm.weight"), {head_size});
      add(message("indexer.", name, "_norm.weight"), {index_size});
    }
  }

  void add_delta_net(format_id format) {
    const int channels = (2 * key_heads + value_heads) * state_size;
    add("attn_qkv.weight", {width, channels}, format);
    add("attn_gate.weight", {width, value_heads * state_size}, format);
    add("ssm_out.weight", {value_heads * state_size, width}, format);
    add("ssm_alpha.weight", {width, value_heads}, format_id::bf16);
    add("ssm_beta.weight", {width, value_heads}, format_id::bf16);
    add("ssm_conv1d.weight", {taps, channels});
    add("ssm_a", {value_heads});
    add("ssm_dt.bias", {value_heads});
    add("ssm_norm.weight", {state_size});
  }

  /// A product keeps the size of its input, a gain is near 1, and states fade over 10 to 200 tokens. A head that
  /// forgot sooner would at times give nearly 0, and its norm would magnify the rounding.
  std::vector<std::byte> floats(const gguf::tensor& of) {
    const bool gain = of.name.find("norm") != of.name.npos, decay = of.name.ends_with("ssm_a");
    const float largest = std::sqrt(3.0F / static_cast<float>(of.shape[0]));
    std::string bytes;
    for (std::int64_t i = 0; i < of.shape[0] * of.shape[1] * of.shape[2]; ++i) {
      const float draw = static_cast<float>(random_()) * 0x1p-31F - 1;
      const float value = gain ? 1 + draw / 4 : decay ? -std::exp(1.5F * draw - 3.5F) : largest * draw;
      if (of.format == format_id::f32) {
        gguf_append(bytes, value);
      } else {
        gguf_append(bytes, of.format == format_id::f16 ? to_f16(value) : to_bf16(value));
      }
    }
    const auto all = std::as_bytes(std::span(bytes));
    return {all.begin(), all.end()};
  }

  std::vector<std::byte> blocks(const gguf::tensor& of) {
    constexpr int distinct = 512;
    const format_info& format = info_of(of.format);
    std::vector<std::byte>& pool = pools_[of.format];
    if (pool.empty()) pool = random_blocks(format, distinct, 1 / std::sqrt(width), random_);
    std::vector<std::byte> bytes(format.row_bytes(of.shape[0] * of.shape[1] * of.shape[2]));
    for (std::size_t done = 0; done < bytes.size(); done += format.block_bytes)
      std::copy_n(&pool[random_() % distinct * format.block_bytes], format.block_bytes, &bytes[done]);
    return bytes;
  }

  int layers_;
  std::string prefix_;
  std::vector<gguf::tensor> tensors_;
  std::map<format_id, std::vector<std::byte>> pools_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): reports of different PCs must be comparable.
};

}  // namespace moraine::detail
