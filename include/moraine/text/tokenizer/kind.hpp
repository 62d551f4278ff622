// What differs between kinds of tokenizer. Special tokens, and finding them in a text, are the same for all.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "moraine/text/tokenizer/vocabulary.hpp"

namespace moraine::detail {

/// Turns the text between special tokens into ordinary ones. Any number of threads may use it at once.
class ordinary_encoder {
 public:
  virtual ~ordinary_encoder() = default;

  /// Appends the tokens of any bytes.
  virtual void encode_ordinary(std::string_view text, std::vector<token>& out) const = 0;

  /// Whether its rules can arrive at this token. One that they cannot is special, whatever the file calls it.
  virtual bool makes(token id) const = 0;

  /// Whether plain text begins with BOS.
  virtual bool adds_bos(const gguf::metadata& meta) const = 0;

  /// Whether it puts a space before each text, which is then no part of what the tokens say.
  virtual bool adds_space() const { return false; }

 protected:
  static constexpr std::string_view add_bos_key = "tokenizer.ggml.add_bos_token";
};

/// For a kind that puts no space before a text.
inline void refuse_metaspace(const gguf::metadata& meta) {
  if (const char* key = "tokenizer.ggml.metaspace.prepend_scheme"; meta.get<std::string>(key, "never") != "never")
    throw unsupported(message(key, " is set, which is not supported for BPE"));
}

struct tokenizer_kind {
  std::string_view name;                           ///< The file's `tokenizer.ggml.model`.
  void (*check_keys)(const gguf::metadata& meta);  ///< Refuses settings that it lacks, without reading the tables.
  vocabulary::speller spell;
  /// The vocabulary outlives the result.
  std::unique_ptr<const ordinary_encoder> (*make)(const gguf::metadata& meta, const vocabulary& tokens);
};

template <class Encoder>
constexpr tokenizer_kind kind_of_tokenizer(std::string_view name) {
  return {name, Encoder::check_keys, Encoder::spell,
          [](const gguf::metadata& meta, const vocabulary& tokens) -> std::unique_ptr<const ordinary_encoder> {
            return std::make_unique<const Encoder>(meta, tokens);
          }};
}

}  // namespace moraine::detail
