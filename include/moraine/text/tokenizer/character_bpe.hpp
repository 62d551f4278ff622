// Gemma 4's BPE: the characters of a whole text are merged, with no pattern to cut it first.
#pragma once

#include "moraine/text/tokenizer/characters.hpp"

namespace moraine::detail {

class character_bpe final : public character_encoder {
 public:
  static void check_keys(const gguf::metadata& meta) { refuse_metaspace(meta); }

  character_bpe(const gguf::metadata& meta, const vocabulary& tokens)
      : character_encoder(tokens), merges_(meta, tokens, spell) {}

  void encode_ordinary(std::string_view text, std::vector<token>& out) const override {
    encode(merges_, "", text, out);
  }

  bool makes(token id) const override { return arrives_at(merges_, id); }

  /// Some files say no, but the model writes nonsense without it.
  bool adds_bos(const gguf::metadata& meta) const override { return meta.contains("tokenizer.ggml.bos_token_id"); }

 private:
  bpe_rules merges_;
};

}  // namespace moraine::detail
