// Qwen3.5 with hyper-connections, sparse attention and n-gram embeddings.
#pragma once

#include <bit>

#include "moraine/model/arch/qwen35.hpp"

namespace moraine::detail::arch {

/// The tokens in a block of each layer's sparse attention; 0 where it is dense.
inline std::vector<double> read_ratios(const keys& in, const model_config& out) {
  constexpr double published = 4;
  const std::string key = "attention.compress_ratios";
  auto ratios = in.has(key) ? in.per_layer(key, out.layer_count()) : std::vector<double>(out.layer_count());
  ratios.resize(out.layer_count());
  if (std::ranges::any_of(ratios, [](double ratio) { return ratio != 0; })) return ratios;
  // Some converters wrote zeros throughout. A model that has an indexer was trained with it.
  for (int l = 0; l < out.layer_count(); ++l) {
    if (in.file().find(message("blk.", l, ".indexer.k_proj.weight"))) ratios[l] = published;
  }
  return ratios;
}

inline void read_indexer(const keys& in, model_config& out) {
  const auto ratios = read_ratios(in, out);
  for (int l = 0; l < out.layer_count(); ++l) {
    if (out.layers[l].recurrent() || ratios[l] == 0) continue;
    out.index_heads = in.count("attention.indexer.head_count", 256);
    out.index_size = in.count("attention.indexer.key_length", op::max_head_size);
    out.index_tokens = in.count("attention.indexer.top_k", keys::widest);
    attention_config& a = out.layers[l].attention;
    if (out.index_size % group_size != 0 || out.index_size < 2 * a.rope.pairs) {
      in.refuse("attention.indexer.key_length", "is not a multiple of 32 that holds the rotated dimensions");
    }
    const int ratio = in.as_count("attention.compress_ratios", ratios[l], page_tokens);
    if (page_tokens % ratio != 0 || out.index_tokens % ratio != 0) {
      in.refuse("attention.compress_ratios", message("has ", ratio, ", which must divide 64 and the budget"));
    }
    a.block_shift = std::countr_zero(static_cast<unsigned>(ratio));
  }
}

inline void read_ngrams(const keys& in, model_config& out) {
  const auto layers = in.has("ple.layers") ? in.list<int>("ple.layers", 0) : std::vector<int>{};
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
  const double reset = in.number("ple.eos_token_id");
  if (reset < 0 || reset > 1 << 24) in.reject("ple.eos_token_id", "is no token");
  ngrams.reset = static_cast<token>(reset);
  ngrams.multipliers = in.list<std::uint64_t>("ple.layer_multipliers", ngrams.order);
  ngrams.head_rows = in.list<std::uint64_t>("ple.head_vocab_sizes", ngrams.heads());
  ngrams.head_offsets = in.list<std::uint64_t>("ple.head_offsets", ngrams.heads());
  if (std::ranges::count(ngrams.head_rows, 0) > 0) in.reject("ple.head_vocab_sizes", "has a zero");
}

inline void read_qwen4exp(const keys& in, model_config& out) {
  read_qwen35(in, out);
  out.streams = in.count("hyper_connection.count", 16);
  out.stream_rank = in.count("hyper_connection.low_rank", keys::widest);
  out.delta_silu_gate = false;
  read_indexer(in, out);
  read_ngrams(in, out);
}

inline constexpr architecture qwen4exp{"qwen4exp", read_qwen4exp, qwen35_aliases};

}  // namespace moraine::detail::arch
