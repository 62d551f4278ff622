// What the tokenizers that start from Unicode characters share: a mark for the space, and a token for each byte.
#pragma once

#include <charconv>

#include "moraine/text/tokenizer/bpe.hpp"
#include "moraine/text/tokenizer/kind.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::detail {

/// A symbol is a token, or a character that has none. Its number is then the vocabulary's size plus its code.
class character_encoder : public ordinary_encoder {
 public:
  /// `<0x41>` is unusual, since text becomes `A`. So is an entry with a real space, which text never becomes.
  static bool spell(std::string& bytes, std::string_view spelling) {
    if (spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>')) {
      unsigned char byte = 0;
      if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5]) {
        bytes += static_cast<char>(byte);
        return false;
      }
    }
    for (std::string_view rest = spelling; !rest.empty();) {
      const bool is_space = rest.starts_with(space_mark);
      bytes += is_space ? ' ' : rest[0];
      rest.remove_prefix(is_space ? space_mark.size() : 1);
    }
    return spelling.find(' ') == spelling.npos;
  }

 protected:
  explicit character_encoder(const vocabulary& tokens) : tokens_(tokens), unknown_(tokens.find("<unk>")) {}

  const vocabulary& tokens() const { return tokens_; }

  /// Appends the tokens of `start` and `text`, joined.
  template <class Rules>
  void encode(const Rules& rules, std::string_view start, std::string_view text, std::vector<token>& out) const {
    const std::size_t first = out.size();
    append_symbols(start, out);
    append_symbols(text, out);
    bpe_merger(rules).merge(out, first);
    const auto strange = std::find_if(out.begin() + static_cast<std::ptrdiff_t>(first), out.end(),
                                      [&](token symbol) { return symbol >= tokens_.size(); });
    const std::vector<token> rest(strange, out.end());
    out.erase(strange, out.end());
    for (const token symbol : rest) append_tokens(symbol, out);
  }

  /// What merges into a token within a text does so alone too.
  template <class Rules>
  bool arrives_at(const Rules& rules, token id) const {
    std::vector<token> made;
    encode(rules, "", tokens_.name(id), made);
    return made.size() == 1 && made[0] == id;
  }

  void append_bytes(std::string& bytes, token symbol) const {
    if (symbol < tokens_.size()) {
      bytes += tokens_.name(symbol);
    } else {
      append_character(bytes, static_cast<char32_t>(symbol - tokens_.size()));
    }
  }

 private:
  static constexpr std::string_view space_mark = "\u2581";

  /// A byte that is not UTF-8 is a symbol by itself.
  void append_symbols(std::string_view text, std::vector<token>& symbols) const {
    while (!text.empty()) {
      const utf8_character next = first_character(text);
      const std::string_view bytes = text.substr(0, next.state == utf8_character::status::valid ? next.size : 1);
      const token id = tokens_.find_ordinary(bytes == space_mark ? " " : bytes);
      symbols.push_back(id != no_token ? id : tokens_.size() + static_cast<token>(next.code));
      text.remove_prefix(bytes.size());
    }
  }

  /// Without tokens for bytes, a run of strange characters is one `<unk>`.
  void append_tokens(token symbol, std::vector<token>& out) const {
    if (symbol < tokens_.size()) return out.push_back(symbol);
    std::string bytes;
    append_bytes(bytes, symbol);
    for (const char& byte : bytes) {
      if (const token id = tokens_.find_ordinary({&byte, 1}); id != no_token) {
        out.push_back(id);
      } else if (unknown_ != no_token && (out.empty() || out.back() != unknown_)) {
        out.push_back(unknown_);
      }
    }
  }

  const vocabulary& tokens_;
  token unknown_;
};

}  // namespace moraine::detail
