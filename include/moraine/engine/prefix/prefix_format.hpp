// The names and bytes of saved prefixes, as docs/formats.md gives them. Users have such files, so neither may change.
#pragma once

#include <array>
#include <boost/hash2/sha2.hpp>
#include <boost/hash2/xxhash.hpp>
#include <cstring>
#include <optional>
#include <string_view>

#include "moraine/core/error.hpp"
#include "moraine/core/tensor.hpp"
#include "moraine/engine/runner/prompt.hpp"
#include "moraine/memory/block_pool.hpp"

namespace moraine::detail {

/// `MODEL-KEY.entry` or `MODEL-KEY.piece`.
struct prefix_name {
  static constexpr std::size_t model_digits = 16, key_digits = 32, stem = model_digits + 1 + key_digits;
  static constexpr std::string_view entry_suffix = ".entry", piece_suffix = ".piece";

  std::array<char, stem + entry_suffix.size()> letters{};

  /// Empty for the name of any other file.
  static std::optional<prefix_name> parse(std::string_view text) {
    prefix_name name;
    if (text.size() != name.letters.size() || text[model_digits] != '-' ||
        text.find_first_not_of("0123456789abcdef-") != stem ||
        !(text.ends_with(entry_suffix) || text.ends_with(piece_suffix))) {
      return std::nullopt;
    }
    std::ranges::copy(text, name.letters.begin());
    return name;
  }

  std::string_view text() const { return {letters.data(), letters.size()}; }
  std::string_view model() const { return text().substr(0, model_digits); }
  bool is_entry() const { return text().ends_with(entry_suffix); }

  bool operator==(const prefix_name&) const = default;
  bool operator<(const prefix_name& other) const { return text() < other.text(); }
};

/// Comes before the contents. The checksum covers the file's name too, so a file cannot stand in for another.
struct prefix_file_header {
  static constexpr std::uint64_t current_version = 1;

  std::array<char, 8> magic{'M', 'O', 'R', 'A', 'I', 'N', 'E', 'P'};
  std::uint64_t version = current_version;
  std::uint64_t bytes = 0, checksum = 0;

  static prefix_file_header of(const prefix_name& name, std::span<const std::byte> contents) {
    boost::hash2::xxhash_64 hash;
    hash.update(name.letters.data(), name.letters.size());
    hash.update(contents.data(), contents.size());
    return {.bytes = contents.size(), .checksum = hash.result()};
  }

  bool operator==(const prefix_file_header&) const = default;
};

/// An entry's contents are words: for each page, records of what begins there, and then its token ids.
namespace prefix_words {

inline constexpr token scope_mark = INT32_MIN, media_mark = INT32_MIN + 1;

static_assert(sizeof(media_range) == 44);

template <class Record>
void put(token mark, const Record& record, std::vector<token>& words) {
  words.push_back(mark);
  words.resize(words.size() + sizeof record / sizeof(token));
  std::memcpy(&words[words.size() - sizeof record / sizeof(token)], &record, sizeof record);
}

template <class Record>
bool take(Record& record, std::span<const token>& words) {
  if (words.size_bytes() < sizeof record) return false;
  std::memcpy(static_cast<void*>(&record), words.data(), sizeof record);
  words = words.subspan(sizeof record / sizeof(token));
  return true;
}

inline void encode_page(const prompt_view& page, std::vector<token>& words) {
  if (page.start == 0 && page.scope != digest{}) put(scope_mark, page.scope, words);
  for (const media_range& each : page.media) put(media_mark, each, words);
  words.insert(words.end(), page.tokens.begin(), page.tokens.end());
}

inline std::vector<token> encode(const prompt_view& text) {
  std::vector<token> words;
  for (int start = 0; start < text.size(); start += page_tokens) encode_page(text.slice(start, page_tokens), words);
  return words;
}

/// Empty unless `encode` gives these words for some prompt.
inline std::optional<prompt_copy> decode(std::span<const token> words) {
  prompt_copy text;
  for (auto rest = words; !rest.empty();) {
    const token word = rest.front();
    rest = rest.subspan(1);
    if (word >= 0) {
      text.tokens.push_back(word);
    } else if (!(word == scope_mark ? take(text.scope, rest) : take(text.media.emplace_back(), rest))) {
      return std::nullopt;
    }
  }
  const bool sound = !text.tokens.empty() && std::ranges::is_sorted(text.media, {}, &media_range::first) &&
                     std::ranges::equal(encode(text.view()), words);
  return sound ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace prefix_words

/// Names one model's files.
class prefix_namer {
 public:
  prefix_namer(const std::string& identity, sequence_bytes sizes) : state_blocks_(sizes.state_blocks()) {
    const std::string all = message(prefix_file_header::current_version, ' ', sizes.state, ' ', sizes.page, identity);
    seed_.update(all.data(), all.size());
    model_ = digits_of(seed_).substr(0, prefix_name::model_digits);
  }

  std::string_view model() const { return model_; }

  /// Its pages, the blocks of its state, and last the entry. A page is named after all words up to its end.
  std::vector<prefix_name> files_of(const prompt_view& text) const {
    auto hash = seed_;
    std::vector<prefix_name> names;
    for (int start = 0; start < text.size(); start += page_tokens) {
      std::vector<token> words;
      prefix_words::encode_page(text.slice(start, page_tokens), words);
      hash.update(words.data(), words.size() * sizeof(token));
      names.push_back(name_of(hash, prefix_name::piece_suffix));
    }
    const prefix_name entry = name_of(hash, prefix_name::entry_suffix);
    for (token mark = -1; mark >= -state_blocks_; --mark) {
      hash.update(&mark, sizeof mark);
      names.push_back(name_of(hash, prefix_name::piece_suffix));
    }
    names.push_back(entry);
    return names;
  }

 private:
  static std::string digits_of(boost::hash2::sha2_256 hash) { return to_string(hash.result()); }

  prefix_name name_of(const boost::hash2::sha2_256& hash, std::string_view suffix) const {
    prefix_name name;
    const std::string text = model_ + '-' + digits_of(hash).substr(0, prefix_name::key_digits).append(suffix);
    std::ranges::copy(text, name.letters.begin());
    return name;
  }

  int state_blocks_;
  boost::hash2::sha2_256 seed_;
  std::string model_;
};

}  // namespace moraine::detail
