#pragma once

#include <algorithm>
#include <array>

#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/text/tokenizer.hpp"
#include "moraine/text/tokenizer/bpe.hpp"
#include "moraine/text/tokenizer/nfc.hpp"
#include "moraine/text/tokenizer/pre_tokenizer.hpp"
#include "moraine/text/tokenizer/vocabulary.hpp"

namespace moraine::detail {

namespace {

// A file names one EOS token, but its model may end a turn or a text with any of these.
constexpr std::array<std::string_view, 7> end_token_names{
    "<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"};

pre_tokenizer_rules read_rules(const gguf::metadata& meta) {
  const auto algorithm = meta.get<std::string>("tokenizer.ggml.model");
  if (algorithm != "gpt2") {
    throw unsupported(message("the tokenizer ", quote(algorithm),
                              " (tokenizer.ggml.model) is not supported; only byte-level BPE (\"gpt2\") is"));
  }
  pre_tokenizer_rules rules = find_pre_tokenizer(meta.get<std::string>("tokenizer.ggml.pre", "default"));
  rules.nfc = meta.get("tokenizer.ggml.normalizer.nfc", rules.nfc);
  rules.add_bos = meta.get("tokenizer.ggml.add_bos_token", rules.add_bos);
  return rules;
}

}  // namespace

struct tokenizer::tables {
  pre_tokenizer_rules rules;
  pre_tokenizer splitter;
  vocabulary tokens;
  std::optional<token> bos;
  std::optional<token> eos;
  std::vector<token> ends;

  explicit tables(const gguf::metadata& meta)
      : rules(read_rules(meta)),
        splitter(rules.pattern),
        tokens(meta),
        bos(read_id(meta, "tokenizer.ggml.bos_token_id")),
        eos(read_id(meta, "tokenizer.ggml.eos_token_id")) {
    if (rules.add_bos && !bos) throw damaged_file("the tokenizer adds BOS, but tokenizer.ggml.bos_token_id is missing");
    for (const auto id :
         {eos, read_id(meta, "tokenizer.ggml.eot_token_id"), read_id(meta, "tokenizer.ggml.eom_token_id")}) {
      if (id) ends.push_back(*id);
    }
    for (const std::string_view name : end_token_names) {
      if (const token id = tokens.find_special(name); id != no_token) ends.push_back(id);
    }
    std::sort(ends.begin(), ends.end());
    ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  }

  std::optional<token> read_id(const gguf::metadata& meta, std::string_view key) const {
    if (!meta.contains(key)) return std::nullopt;
    const auto id = meta.get<std::int64_t>(key);
    if (id < 0 || id >= tokens.size()) {
      throw damaged_file(message(key, " is ", id, ", but the vocabulary has ", tokens.size(), " tokens"));
    }
    return static_cast<token>(id);
  }

  token checked(token id) const {
    if (id < 0 || id >= tokens.size()) {
      throw bad_request("tokens", message(id, " is outside the vocabulary of ", tokens.size(), " tokens"));
    }
    return id;
  }

  /// Special tokens are looked for between the `untrusted` ranges. All else is ordinary text, and merges across them.
  std::vector<token> encode(std::string_view text, std::span<const byte_range> untrusted) const {
    std::vector<token> out;
    bpe_merger merger(tokens.rules());
    std::size_t encoded = 0;
    std::size_t position = 0;
    const auto scan_until = [&](std::size_t end) {
      while (position < end) {
        const token special = tokens.special_at_start(text.substr(position, end - position));
        if (special == no_token) {
          ++position;
          continue;
        }
        encode_ordinary(text.substr(encoded, position - encoded), merger, out);
        out.push_back(special);
        encoded = position += tokens.bytes(special).size();
      }
    };
    for (const byte_range range : untrusted) {
      scan_until(range.begin);
      position = range.end;
    }
    scan_until(text.size());
    encode_ordinary(text.substr(encoded), merger, out);
    return out;
  }

  void encode_ordinary(std::string_view text, bpe_merger& merger, std::vector<token>& out) const {
    std::size_t valid = 0;
    while (valid < text.size()) {
      const utf8_character next = first_character(text.substr(valid));
      if (next.state == utf8_character::status::valid) {
        valid += next.size;
        continue;
      }
      encode_unicode(text.substr(0, valid), merger, out);
      merger.encode(text.substr(valid, 1), out);
      text.remove_prefix(valid + 1);
      valid = 0;
    }
    encode_unicode(text, merger, out);
  }

  void encode_unicode(std::string_view text, bpe_merger& merger, std::vector<token>& out) const {
    if (text.empty()) return;
    const auto encode_piece = [&](std::string_view piece) {
      if (piece.size() > bpe_merger::longest_piece) throw bad_request("prompt", "one word is longer than 2 GiB");
      const token whole = rules.whole_pieces ? tokens.find_ordinary(piece) : no_token;
      if (whole == no_token) {
        merger.encode(piece, out);
      } else {
        out.push_back(whole);
      }
    };
    if (rules.nfc) {
      splitter.split(to_nfc(text), encode_piece);
    } else {
      splitter.split(text, encode_piece);
    }
  }
};

tokenizer::tokenizer(const gguf::metadata& meta) : tables_(std::make_shared<const tables>(meta)) {}

std::vector<token> tokenizer::encode(std::string_view text, encode_options options) const {
  const byte_range all{0, text.size()};
  std::vector<token> ids = tables_->encode(text, std::span(&all, options.parse_special ? 0 : 1));
  if (options.add_bos && tables_->rules.add_bos && (ids.empty() || ids.front() != tables_->bos)) {
    ids.insert(ids.begin(), *tables_->bos);
  }
  return ids;
}

std::vector<token> tokenizer::encode(const marked_text& prompt) const {
  return tables_->encode(prompt.text(), prompt.untrusted_ranges());
}

std::string_view tokenizer::bytes(token id) const { return tables_->tokens.bytes(tables_->checked(id)); }

std::string tokenizer::decode(std::span<const token> ids) const {
  std::string text;
  for (const token id : ids) text += bytes(id);
  return text;
}

bool tokenizer::is_control(token id) const {
  return tables_->tokens.kind_of(tables_->checked(id)) == vocabulary::kind::control;
}

std::span<const token> tokenizer::end_tokens() const { return tables_->ends; }
std::optional<token> tokenizer::bos() const { return tables_->bos; }
std::optional<token> tokenizer::eos() const { return tables_->eos; }
std::int32_t tokenizer::size() const { return tables_->tokens.size(); }

}  // namespace moraine::detail
