// Qwen3.5 with hyper-connections, sparse attention and n-gram embeddings.
#pragma once

#include <bit>

#include "moraine/model/arch/qwen35.hpp"

namespace moraine::detail::arch {

inline void read_indexer(const keys& in, model_config& out) {
  if (!in.has("attention.compress_ratios")) return;
  out.index_heads = in.count("attention.indexer.head_count", 256);
  out.index_size = in.count("attention.indexer.key_length", op::max_head_size);
  out.index_tokens = in.count("attention.indexer.top_k", keys::widest);
  const auto ratios = in.list<unsigned>("attention.compress_ratios", out.layer_count());
  for (int l = 0; l < out.layer_count(); ++l) {
    if (out.layers[l].recurrent() || ratios[l] == 0) continue;
    attention_config& a = out.layers[l].attention;
    if (out.index_size % group_size != 0 || out.index_size < 2 * a.rope.pairs) {
      in.refuse("attention.indexer.key_length", "is not a multiple of 32 that holds the rotated dimensions");
    }
    if (page_tokens % ratios[l] != 0 || out.index_tokens % ratios[l] != 0) {
      in.refuse("attention.compress_ratios", message("has ", ratios[l], ", which must divide 64 and the budget"));
    }
    a.block_shift = std::countr_zero(ratios[l]);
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
