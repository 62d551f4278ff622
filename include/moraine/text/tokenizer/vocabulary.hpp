// The token tables of a GGUF file, checked and indexed.
#pragma once

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/core/error.hpp"
#include "moraine/gguf/metadata.hpp"

namespace moraine::detail {

inline constexpr token no_token = -1;

class vocabulary {
 public:
  enum class kind : std::uint8_t {
    ordinary,  // Made by merging.
    control,   // Cut out literally, and hidden from answers.
    added,     // Cut out literally, and shown.
    filler,    // Pads the embedding table.
  };

  /// Appends the bytes that an ordinary token's entry in the file stands for. False means that the entry is unusual:
  /// if another token has the same bytes, text becomes that one.
  using speller = bool (*)(std::string& bytes, std::string_view spelling);

  vocabulary(const gguf::metadata& meta, speller spell) { index_tokens(read_tokens(meta, spell)); }

  // The index points into `bytes_`.
  vocabulary(const vocabulary&) = delete;
  vocabulary& operator=(const vocabulary&) = delete;

  token size() const { return static_cast<token>(kinds_.size()); }
  kind kind_of(token id) const { return kinds_[id]; }

  std::string_view name(token id) const { return {bytes_.data() + starts_[id], starts_[id + 1] - starts_[id]}; }
  std::string_view bytes(token id) const { return kinds_[id] == kind::filler ? std::string_view() : name(id); }

  /// The ordinary token with these bytes, or `no_token`.
  token find_ordinary(std::string_view text) const {
    const auto found = ordinary_.find(text);
    return found == ordinary_.end() ? no_token : found->second;
  }

  /// The longest control or added token that `text` starts with, or `no_token`.
  token special_at_start(std::string_view text) const {
    token longest = no_token;
    if (text.empty() || !starts_special_[static_cast<unsigned char>(text[0])]) return longest;
    for (std::size_t length = 1; length <= text.size(); ++length) {
      const auto found = special_prefixes_.find(text.substr(0, length));
      if (found == special_prefixes_.end()) break;
      if (found->second != no_token) longest = found->second;
    }
    return longest;
  }

  /// The token of this name, special or ordinary, or `no_token`.
  token find(std::string_view text) const {
    const auto found = special_prefixes_.find(text);
    return found == special_prefixes_.end() || found->second == no_token ? find_ordinary(text) : found->second;
  }

  /// Corrects the file: `type` is `control` or `added`.
  void make_special(token id, kind type) {
    if (name(id).empty()) return;
    if (find_ordinary(name(id)) == id) ordinary_.erase(name(id));
    kinds_[id] = type;
    index_special(id);
  }

 private:
  using token_index = boost::unordered_flat_map<std::string_view, token>;

  /// Bounds the work that looking for a special token costs at each byte of a text.
  static constexpr std::size_t longest_special = 256;

  static kind kind_from_file(std::int32_t type, std::size_t id) {
    // GGUF's types: undefined, normal, unknown, control, user-defined, unused, byte.
    using enum kind;
    constexpr std::array kinds{ordinary, ordinary, control, control, added, filler, ordinary};
    if (type < 0 || type >= std::ssize(kinds)) {
      throw damaged_file(message("tokenizer.ggml.token_type gives token ", id, " the unknown type ", type));
    }
    return kinds[type];
  }

  /// Returns the tokens whose entries are unusual.
  std::vector<token> read_tokens(const gguf::metadata& meta, speller spell) {
    const auto spellings = meta.get<std::vector<std::string>>("tokenizer.ggml.tokens");
    const auto types = meta.get("tokenizer.ggml.token_type", std::vector<std::int32_t>(spellings.size(), 1));
    if (spellings.empty()) throw damaged_file("tokenizer.ggml.tokens is empty");
    if (types.size() < spellings.size()) {
      throw damaged_file(
          message("tokenizer.ggml.token_type has ", types.size(), " entries for ", spellings.size(), " tokens"));
    }
    std::vector<token> unusual;
    for (std::size_t id = 0; id < spellings.size(); ++id) {
      const kind type = kinds_.emplace_back(kind_from_file(types[id], id));
      if (type == kind::ordinary) {
        if (!spell(bytes_, spellings[id])) unusual.push_back(static_cast<token>(id));
      } else {
        bytes_ += spellings[id];
      }
      starts_.push_back(bytes_.size());
    }
    return unusual;
  }

  void index_tokens(const std::vector<token>& unusual) {
    ordinary_.reserve(kinds_.size());
    for (token id = 0; id < size(); ++id) {
      const std::string_view text = bytes(id);
      if (text.empty()) continue;
      if (kinds_[id] != kind::ordinary) {
        index_special(id);
      } else if (!std::ranges::binary_search(unusual, id)) {
        ordinary_.try_emplace(text, id);
      }
    }
    for (const token id : unusual) ordinary_.try_emplace(bytes(id), id);
  }

  void index_special(token id) {
    const std::string_view text = name(id);
    if (text.size() > longest_special) {
      throw unsupported(message("special token ", id, " has ", text.size(), " bytes; the limit is ", longest_special));
    }
    starts_special_[static_cast<unsigned char>(text[0])] = true;
    for (std::size_t length = 1; length < text.size(); ++length) {
      special_prefixes_.try_emplace(text.substr(0, length), no_token);
    }
    special_prefixes_.insert_or_assign(text, id);
  }

  std::string bytes_;                   // Of all tokens, end to end.
  std::vector<std::size_t> starts_{0};  // size() + 1 offsets into `bytes_`.
  std::vector<kind> kinds_;
  token_index ordinary_;
  token_index special_prefixes_;  // `no_token` for a prefix that is not a token itself.
  std::array<bool, 256> starts_special_{};
};

}  // namespace moraine::detail
