// Text to token ids and back.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/gguf/metadata.hpp"
#include "moraine/text/marked_text.hpp"

namespace moraine::detail {

struct encode_options {
  bool add_bos = true;        // Put BOS before and EOS after, if the model asks for them and the text lacks them.
  bool parse_special = true;  // Literal special tokens become their ids. Otherwise they are ordinary characters.
};

/// Immutable, so one instance serves all threads. Copies share their tables.
class tokenizer {
 public:
  /// Reads the `tokenizer.ggml.*` keys. Throws `unsupported` for other algorithms, `damaged_file` for bad tables.
  explicit tokenizer(const gguf::metadata& meta);

  /// Throws `unsupported` for an algorithm or a setting that Moraine lacks, without the cost of reading the tables.
  static void check_keys(const gguf::metadata& meta);

  /// Any bytes are accepted: those that are not UTF-8 become single-byte tokens, where the vocabulary has them.
  std::vector<token> encode(std::string_view text, encode_options options = {}) const;

  /// Encodes a rendered chat. Only trusted bytes form special tokens. No BOS is added: templates write their own.
  std::vector<token> encode(const marked_text& prompt) const;

  /// What a token spells, which may be part of a UTF-8 character. Control tokens give their names, fillers nothing.
  /// Throws `bad_request` for an id outside the vocabulary.
  std::string_view bytes(token id) const;

  /// The joined `bytes` of the tokens. `to_valid_utf8` (utf8.hpp) makes them fit for JSON.
  std::string decode(std::span<const token> ids) const;

  /// Control tokens, such as `<|im_start|>`, are left out of answers. `<think>` and `<tool_call>` are not among them.
  bool is_control(token id) const;

  /// SentencePiece puts a space before a text, and its model does so before an answer. `decode` keeps that space, since
  /// it may be given any part of a text.
  bool adds_space() const;

  /// The tokens that end an answer, ascending.
  std::span<const token> end_tokens() const;

  /// The tokens that the model's makers forbid it to write.
  std::span<const token> suppressed() const;

  std::optional<token> bos() const;
  std::optional<token> eos() const;
  std::int32_t size() const;

 private:
  struct tables;
  std::shared_ptr<const tables> tables_;
};

}  // namespace moraine::detail
