// The token tables of a GGUF file, checked and indexed.
#pragma once

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/gguf/metadata.hpp"
#include "moraine/text/tokenizer/bpe.hpp"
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

/// Appends the bytes that `spelling` stands for. A spelling outside the alphabet stands for itself.
inline void append_token_bytes(std::string& bytes, std::string_view spelling) {
  const std::size_t start = bytes.size();
  for (std::string_view rest = spelling; !rest.empty();) {
    const utf8_character next = first_character(rest);
    if (next.code >= byte_of_character.size() || byte_of_character[next.code] < 0) {
      bytes.replace(start, std::string::npos, spelling);
      return;
    }
    bytes.push_back(static_cast<char>(byte_of_character[next.code]));
    rest.remove_prefix(next.size);
  }
}

class vocabulary {
 public:
  enum class kind : std::uint8_t {
    ordinary,  // Made by merging.
    control,   // Cut out literally, and hidden from answers.
    added,     // Cut out literally, and shown.
    filler,    // Pads the embedding table.
  };

  explicit vocabulary(const gguf::metadata& meta) {
    read_tokens(meta);
    index_tokens();
    read_merges(meta);
  }

  // The index points into `bytes_`.
  vocabulary(const vocabulary&) = delete;
  vocabulary& operator=(const vocabulary&) = delete;

  token size() const { return static_cast<token>(kinds_.size()); }
  kind kind_of(token id) const { return kinds_[id]; }
  const bpe_rules& rules() const { return rules_; }

  std::string_view bytes(token id) const { return {bytes_.data() + starts_[id], starts_[id + 1] - starts_[id]}; }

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

  /// The control or added token of this name, or `no_token`.
  token find_special(std::string_view name) const {
    const auto found = special_prefixes_.find(name);
    return found == special_prefixes_.end() ? no_token : found->second;
  }

 private:
  using token_index = boost::unordered_flat_map<std::string_view, token>;

  /// Bounds the work that looking for a special token costs at each byte of a text.
  static constexpr std::size_t longest_special = 256;

  static kind kind_from_file(std::int32_t type, std::size_t id) {
    // GGUF's types 1 to 6: normal, unknown, control, user-defined, unused, byte.
    constexpr std::array kinds{kind::ordinary, kind::control, kind::control, kind::added, kind::filler, kind::ordinary};
    if (type < 1 || type > std::ssize(kinds)) {
      throw damaged_file(message("tokenizer.ggml.token_type gives token ", id, " the unknown type ", type));
    }
    return kinds[type - 1];
  }

  void read_tokens(const gguf::metadata& meta) {
    const auto spellings = meta.get<std::vector<std::string>>("tokenizer.ggml.tokens");
    const auto types = meta.get("tokenizer.ggml.token_type", std::vector<std::int32_t>(spellings.size(), 1));
    if (spellings.empty()) throw damaged_file("tokenizer.ggml.tokens is empty");
    if (types.size() != spellings.size()) {
      throw damaged_file(
          message("tokenizer.ggml.token_type has ", types.size(), " entries for ", spellings.size(), " tokens"));
    }
    for (std::size_t id = 0; id < spellings.size(); ++id) {
      const kind type = kinds_.emplace_back(kind_from_file(types[id], id));
      if (type == kind::ordinary) {
        append_token_bytes(bytes_, spellings[id]);
      } else if (type != kind::filler) {
        bytes_ += spellings[id];
      }
      starts_.push_back(bytes_.size());
    }
  }

  void index_tokens() {
    ordinary_.reserve(kinds_.size());
    for (token id = 0; id < size(); ++id) {
      const std::string_view text = bytes(id);
      if (text.empty()) continue;
      if (kinds_[id] != kind::ordinary) {
        index_special(id);
      } else if (ordinary_.try_emplace(text, id).second && text.size() == 1) {
        rules_.add_byte(text[0], id);
      }
    }
  }

  void index_special(token id) {
    const std::string_view name = bytes(id);
    if (name.size() > longest_special) {
      throw unsupported(message("special token ", id, " has ", name.size(), " bytes; the limit is ", longest_special));
    }
    starts_special_[static_cast<unsigned char>(name[0])] = true;
    for (std::size_t length = 1; length < name.size(); ++length) {
      special_prefixes_.try_emplace(name.substr(0, length), no_token);
    }
    special_prefixes_.insert_or_assign(name, id);
  }

  void read_merges(const gguf::metadata& meta) {
    const auto merges = meta.get<std::vector<std::string>>("tokenizer.ggml.merges");
    rules_.reserve(merges.size());
    std::string joined;
    for (std::size_t rank = 0; rank < merges.size(); ++rank) {
      const std::string_view rule = merges[rank];
      const auto damaged = [&](std::string_view cause) {
        return damaged_file(message("entry ", rank, " of tokenizer.ggml.merges, ", quote(rule), ", ", cause));
      };
      const auto lookup = [&](std::string_view text) {
        const token id = find_ordinary(text);
        if (id == no_token && find_special(text) == no_token) throw damaged("needs a token that the vocabulary lacks");
        return id;
      };
      const std::size_t space = rule.find(' ', 1);
      if (space == std::string_view::npos) throw damaged("is not a pair");
      joined.clear();
      append_token_bytes(joined, rule.substr(0, space));
      const std::size_t middle = joined.size();
      append_token_bytes(joined, rule.substr(space + 1));

      const std::string_view both = joined;
      const token left = lookup(both.substr(0, middle));
      const token right = lookup(both.substr(middle));
      const token result = lookup(both);
      // A rule that involves a special token is left out, so that ordinary text can never merge into one.
      if (left != no_token && right != no_token && result != no_token) rules_.add_merge(left, right, result);
    }
  }

  std::string bytes_;                   // Of all tokens, end to end.
  std::vector<std::size_t> starts_{0};  // size() + 1 offsets into `bytes_`.
  std::vector<kind> kinds_;
  token_index ordinary_;
  token_index special_prefixes_;  // `no_token` for a prefix that is not a token itself.
  std::array<bool, 256> starts_special_{};
  bpe_rules rules_;
};

}  // namespace moraine::detail
