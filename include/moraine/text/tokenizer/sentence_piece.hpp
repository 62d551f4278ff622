// SentencePiece's BPE, as in Llama 2 and Mistral 7B: neighbours join if the result is a token, the best score first.
#pragma once

#include <functional>

#include "moraine/text/tokenizer/characters.hpp"

namespace moraine::detail {

class sentence_piece final : public character_encoder {
 public:
  static void check_keys(const gguf::metadata& /*meta*/) {}

  sentence_piece(const gguf::metadata& meta, const vocabulary& tokens)
      : character_encoder(tokens),
        ranks_(read_ranks(meta, tokens.size())),
        adds_space_(meta.get("tokenizer.ggml.add_space_prefix", true)) {}

  void encode_ordinary(std::string_view text, std::vector<token>& out) const override {
    if (!text.empty()) encode(*this, adds_space_ ? " " : "", text, out);
  }

  bool makes(token id) const override { return arrives_at(*this, id); }
  bool adds_space() const override { return adds_space_; }

  bool adds_bos(const gguf::metadata& meta) const override {
    return meta.get(add_bos_key, meta.contains("tokenizer.ggml.bos_token_id"));
  }

  /// The rule for two symbols.
  bpe_rules::merge find(token left, token right) const {
    std::string both;
    append_bytes(both, left);
    append_bytes(both, right);
    const token result = tokens().find_ordinary(both);
    return result == no_token ? bpe_rules::merge{} : bpe_rules::merge{ranks_[result], result};
  }

 private:
  /// Equal scores get one rank.
  static std::vector<std::uint32_t> read_ranks(const gguf::metadata& meta, std::size_t count) {
    constexpr std::string_view key = "tokenizer.ggml.scores";
    const std::vector<double> scores = meta.contains(key) ? meta.numbers(key) : std::vector<double>(count);
    if (scores.size() < count)
      throw damaged_file(message(key, " has ", scores.size(), " entries for ", count, " tokens"));
    std::vector<double> sorted = scores;
    std::ranges::sort(sorted, std::greater());
    std::vector<std::uint32_t> ranks;
    ranks.reserve(scores.size());
    for (const double score : scores) {
      ranks.push_back(
          static_cast<std::uint32_t>(std::ranges::lower_bound(sorted, score, std::greater()) - sorted.begin()));
    }
    return ranks;
  }

  std::vector<std::uint32_t> ranks_;
  bool adds_space_;
};

}  // namespace moraine::detail
