// Byte-level BPE, as in GPT-2: a pattern cuts the text into pieces, and the bytes of each piece are merged.
#pragma once

#include "moraine/text/tokenizer/bpe.hpp"
#include "moraine/text/tokenizer/kind.hpp"
#include "moraine/text/tokenizer/nfc.hpp"
#include "moraine/text/tokenizer/pre_tokenizer.hpp"
#include "moraine/text/tokenizer/pre_tokenizer_rules.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::detail {

/// Tokens and merges are written in an alphabet of 256 printable characters. This gives each one's byte, or -1.
inline constexpr auto byte_of_character = [] {
  std::array<std::int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  std::size_t stand_in = 256;
  for (std::int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
    bytes[printable ? byte : stand_in++] = byte;
  }
  return bytes;
}();

class byte_bpe final : public ordinary_encoder {
 public:
  /// Appends the bytes that `spelling` stands for. A spelling outside the alphabet stands for itself.
  static bool spell(std::string& bytes, std::string_view spelling) {
    const std::size_t start = bytes.size();
    for (std::string_view rest = spelling; !rest.empty();) {
      const utf8_character next = first_character(rest);
      if (next.code >= byte_of_character.size() || byte_of_character[next.code] < 0) {
        bytes.replace(start, std::string::npos, spelling);
        return false;
      }
      bytes.push_back(static_cast<char>(byte_of_character[next.code]));
      rest.remove_prefix(next.size);
    }
    return true;
  }

  static void check_keys(const gguf::metadata& meta) {
    if (const auto name = meta.get<std::string>("tokenizer.ggml.pre", ""); !name.empty()) find_pre_tokenizer(name);
    refuse_metaspace(meta);
  }

  byte_bpe(const gguf::metadata& meta, const vocabulary& tokens)
      : tokens_(tokens),
        rules_(find_pre_tokenizer(pre_tokenizer_name(meta, tokens))),
        splitter_(rules_.stages),
        nfc_(meta.get("tokenizer.ggml.normalizer.nfc", rules_.nfc)),
        merges_(meta, tokens, spell) {
    for (int byte = 0; byte < 256; ++byte) {
      byte_tokens_[byte] = tokens.find_ordinary(std::string(1, static_cast<char>(byte)));
    }
  }

  /// Bytes that are not UTF-8 become a token each.
  void encode_ordinary(std::string_view text, std::vector<token>& out) const override {
    bpe_merger merger(merges_);
    std::size_t valid = 0;
    while (valid < text.size()) {
      const utf8_character next = first_character(text.substr(valid));
      if (next.state == utf8_character::status::valid) {
        valid += next.size;
        continue;
      }
      encode_unicode(text.substr(0, valid), merger, out);
      append_bytes(text.substr(valid, 1), out);
      text.remove_prefix(valid + 1);
      valid = 0;
    }
    encode_unicode(text, merger, out);
  }

  bool makes(token id) const override { return merges_.make(id) || std::ranges::count(byte_tokens_, id) > 0; }
  bool adds_bos(const gguf::metadata& meta) const override { return meta.get(add_bos_key, rules_.add_bos); }

 private:
  /// Old files have no name, and Ollama writes "default" for any that it does not recognize.
  static std::string pre_tokenizer_name(const gguf::metadata& meta, const vocabulary& tokens) {
    std::string name = meta.get<std::string>("tokenizer.ggml.pre", "");
    if (!name.empty() && name != "default") return name;
    const auto architecture = meta.get<std::string>("general.architecture", "");
    if (architecture.starts_with("qwen35") || architecture == "qwen4exp") return "qwen35";
    if (architecture.starts_with("qwen")) return "qwen2";
    if (architecture == "granitemoe") return "refact";
    if (architecture == "gpt-oss" || architecture == "gptoss") return "gpt-4o";
    return tokens.find("<|begin_of_text|>") == no_token ? "default" : "llama-bpe";
  }

  /// Like the reference, it leaves out bytes for which the vocabulary has no token.
  void append_bytes(std::string_view bytes, std::vector<token>& out) const {
    for (const unsigned char byte : bytes) {
      if (byte_tokens_[byte] != no_token) out.push_back(byte_tokens_[byte]);
    }
  }

  void encode_unicode(std::string_view text, bpe_merger<bpe_rules>& merger, std::vector<token>& out) const {
    if (text.empty()) return;
    const auto encode_piece = [&](std::string_view piece) {
      const token whole = rules_.whole_pieces ? tokens_.find_ordinary(piece) : no_token;
      if (whole != no_token) return out.push_back(whole);
      const std::size_t first = out.size();
      append_bytes(piece, out);
      merger.merge(out, first);
    };
    if (nfc_) {
      splitter_.split(to_nfc(text), encode_piece);
    } else {
      splitter_.split(text, encode_piece);
    }
  }

  const vocabulary& tokens_;
  const pre_tokenizer_rules& rules_;
  pre_tokenizer splitter_;
  bool nfc_;
  std::array<token, 256> byte_tokens_{};
  bpe_rules merges_;
};

}  // namespace moraine::detail
