// The pictures of a prompt: their tokens, and their pixels once those are needed.
#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "moraine/chat/history/picture_marks.hpp"
#include "moraine/core/error.hpp"
#include "moraine/engine/runner/prompt.hpp"
#include "moraine/picture/picture_layout.hpp"
#include "moraine/text/tokenizer.hpp"

namespace moraine::detail {

/// The pictures that have been decoded before. A client sends them again on every turn, and the prefix cache will
/// likely have them, so they are not decoded unless the runner asks. Any thread may call any member.
class sound_pictures {
 public:
  /// The pieces of a new picture, or none. Throws `damaged_file`.
  std::vector<rgb_image> check(const picture& file, const picture_rule& rule, const std::string& scope) {
    const key own{std::hash<std::string>{}(scope), file.hash()};  // So that the time taken tells no other scope.
    if (const std::lock_guard lock(mutex_); known_.contains(own)) return {};
    const std::lock_guard turn(decoding_);
    std::vector<rgb_image> pieces = cut_pieces(file, rule);
    const std::lock_guard lock(mutex_);
    if (known_.size() == most_known) known_.clear();
    known_.insert(own);
    return pieces;
  }

 private:
  using key = std::pair<std::size_t, digest>;
  static constexpr std::size_t most_known = 1 << 14;

  std::mutex decoding_;  ///< Requests take turns, since the largest picture needs hundreds of megabytes.
  std::mutex mutex_;
  std::set<key> known_;
};

class prompt_pictures final : public pixel_source {
 public:
  struct entry {
    picture file;
    std::size_t number;  ///< Among the conversation's pictures.
    picture_layout layout{};
    std::vector<rgb_image> pieces{};  ///< Those that are ready.
  };

  prompt_pictures() = default;
  explicit prompt_pictures(const picture_rule& rule) : rule_(rule) {}

  /// In the prompt's order.
  void add(const picture& file, std::size_t number) {
    entries_.push_back({file, number, picture_layout::of(file, rule_)});
  }

  /// `text` has one trusted pad for each picture.
  std::vector<token> encode(const marked_text& text, const tokenizer& vocabulary) {
    const std::string_view pad = picture_words::of(rule_).pad;
    marked_text whole;
    std::size_t copied = 0;
    for (int number = 0; const byte_range place : text.find_trusted(pad)) {
      const picture_layout& layout = entries_.at(number).layout;
      whole.append(text, {std::exchange(copied, place.end), place.begin});
      whole.append(layout.text);
      for (int piece = 0; piece < layout.pieces; ++piece) owners_.emplace_back(number, piece);
      ++number;
    }
    whole.append(text, {copied, text.size()});

    const token pad_id = vocabulary.encode(marked_text::trusted(std::string(pad))).at(0);
    std::vector<token> tokens;
    for (const token id : vocabulary.encode(whole)) {
      tokens.insert(tokens.end(), id == pad_id ? add_range(static_cast<int>(tokens.size())) : 1, id);
    }
    return tokens;
  }

  std::span<const media_range> media() const { return media_; }
  std::span<entry> entries() { return entries_; }

  rgb_image pixels(int range) override {
    const auto [number, piece] = owners_.at(range);
    entry& own = entries_[number];
    if (own.pieces.empty() || own.pieces[piece].bytes.empty()) own.pieces = cut_pieces(own.file, rule_);
    for (int earlier = 0; earlier < piece; ++earlier) own.pieces[earlier] = rgb_image{};
    return std::exchange(own.pieces[piece], {});
  }

 private:
  /// For the next piece. Returns its tokens.
  int add_range(int first) {
    const auto [number, piece] = owners_.at(media_.size());
    const picture_layout& layout = entries_[number].layout;
    return media_.emplace_back(media_range{first, layout.piece_tokens, layout.columns, layout.key_of(piece)}).count;
  }

  picture_rule rule_;
  std::vector<entry> entries_;
  std::vector<media_range> media_;
  std::vector<std::pair<int, int>> owners_;  ///< The entry and the piece of each range.
};

}  // namespace moraine::detail
