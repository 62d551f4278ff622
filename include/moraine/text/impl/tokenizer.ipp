#pragma once

#include <algorithm>

#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/text/tokenizer.hpp"
#include "moraine/text/tokenizer/list.hpp"
#include "moraine/text/tokenizer/special_roles.hpp"

namespace moraine::detail {

namespace {

void check_shared_keys(const gguf::metadata& meta) {
  for (const char* key : {"tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents"}) {
    if (meta.get(key, false)) throw unsupported(message(key, " is set, which is not supported"));
  }
}

const tokenizer_kind& checked_kind(const gguf::metadata& meta) {
  const auto name = meta.get<std::string>("tokenizer.ggml.model");
  std::string known;
  for (const tokenizer_kind& kind : tokenizer_kinds) {
    if (kind.name == name) {
      check_shared_keys(meta);
      kind.check_keys(meta);
      return kind;
    }
    known += (known.empty() ? "" : ", ") + quote(kind.name);
  }
  throw unsupported(
      message("the tokenizer ", quote(name), " (tokenizer.ggml.model) is not supported; Moraine has ", known));
}

}  // namespace

struct tokenizer::tables {
  vocabulary tokens;
  std::unique_ptr<const ordinary_encoder> encoder;
  special_roles roles;
  bool add_bos, add_eos;
  std::vector<token> suppressed;

  tables(const gguf::metadata& meta, const tokenizer_kind& kind)
      : tokens(meta, kind.spell),
        encoder(kind.make(meta, tokens)),
        roles(meta, *encoder, tokens),
        add_bos(encoder->adds_bos(meta)),
        add_eos(meta.get("tokenizer.ggml.add_eos_token", false)),
        suppressed(meta.get<std::vector<token>>("tokenizer.ggml.suppress_tokens", {})) {
    std::erase_if(suppressed, [&](token id) { return id < 0 || id >= tokens.size(); });
    if (add_bos && !roles.bos) reject_id(meta, "tokenizer.ggml.bos_token_id");
    const std::string_view eos_key = "tokenizer.ggml.eos_token_id";
    if (!roles.eos && (add_eos || (roles.ends.empty() && meta.contains(eos_key)))) reject_id(meta, eos_key);
  }

  [[noreturn]] void reject_id(const gguf::metadata& meta, std::string_view key) const {
    if (!meta.contains(key))
      throw damaged_file(message("the tokenizer adds that token to a text, but ", key, " is missing"));
    throw damaged_file(
        message(key, " is ", meta.get<std::int64_t>(key), ", but the vocabulary has ", tokens.size(), " tokens"));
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
    std::size_t encoded = 0;
    std::size_t position = 0;
    const auto scan_until = [&](std::size_t end) {
      while (position < end) {
        const token special = tokens.special_at_start(text.substr(position, end - position));
        if (special == no_token) {
          ++position;
          continue;
        }
        encoder->encode_ordinary(text.substr(encoded, position - encoded), out);
        out.push_back(special);
        encoded = position += tokens.bytes(special).size();
      }
    };
    for (const byte_range range : untrusted) {
      scan_until(range.begin);
      position = range.end;
    }
    scan_until(text.size());
    encoder->encode_ordinary(text.substr(encoded), out);
    return out;
  }
};

tokenizer::tokenizer(const gguf::metadata& meta) : tables_(std::make_shared<const tables>(meta, checked_kind(meta))) {}

void tokenizer::check_keys(const gguf::metadata& meta) { checked_kind(meta); }

std::vector<token> tokenizer::encode(std::string_view text, encode_options options) const {
  const byte_range all{0, text.size()};
  std::vector<token> ids = tables_->encode(text, std::span(&all, options.parse_special ? 0 : 1));
  if (options.add_bos && tables_->add_bos && (ids.empty() || ids.front() != bos())) {
    ids.insert(ids.begin(), *bos());
  }
  if (options.add_bos && tables_->add_eos && (ids.empty() || ids.back() != eos())) ids.push_back(*eos());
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

bool tokenizer::adds_space() const { return tables_->encoder->adds_space(); }
std::span<const token> tokenizer::end_tokens() const { return tables_->roles.ends; }
std::span<const token> tokenizer::suppressed() const { return tables_->suppressed; }
std::optional<token> tokenizer::bos() const { return tables_->roles.bos; }
std::optional<token> tokenizer::eos() const { return tables_->roles.eos; }
std::int32_t tokenizer::size() const { return tables_->tokens.size(); }

}  // namespace moraine::detail
