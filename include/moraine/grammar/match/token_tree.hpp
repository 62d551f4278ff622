// Finds the tokens that a cursor takes, reading each prefix that several share once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/grammar/match/text_cursors.hpp"

namespace moraine::detail::grammar {

inline void allow(std::span<std::uint32_t> mask, token id) { mask[id / 32] |= std::uint32_t{1} << id % 32; }

inline void allow(std::span<std::uint32_t> mask, std::span<const std::uint32_t> more) {
  for (std::size_t i = 0; i < more.size(); ++i) mask[i] |= more[i];
}

class token_tree {
 public:
  /// No token has other `traits` than these, so that a cursor's outlook can decide about whole branches.
  token_tree(std::span<const std::string> spellings, std::vector<token> ids, unsigned traits)
      : ids_(std::move(ids)), traits_(traits), all_((spellings.size() + 31) / 32) {
    std::ranges::sort(ids_, {}, [&](token id) -> const std::string& { return spellings[id]; });
    std::vector<std::size_t> path;
    std::string_view last;
    const auto climb_to = [&](std::size_t depth) {
      for (; path.size() > depth; path.pop_back()) branches_[path.back()].end = static_cast<int>(branches_.size());
    };
    for (const token id : ids_) {
      const std::string_view text = spellings[id];
      climb_to(std::ranges::mismatch(text, last).in1 - text.begin());
      while (path.size() < text.size()) {
        const auto byte = static_cast<unsigned char>(text[path.size()]);
        const int characters = (path.empty() ? 0 : branches_[path.back()].characters) + ((byte & 0xC0) != 0x80 ? 1 : 0);
        path.push_back(branches_.size());
        branches_.push_back({byte, static_cast<int>(path.size()), characters, static_cast<int>(lengths_.size())});
      }
      lengths_.push_back(branches_[path.back()].characters);
      longest_ = std::max(longest_, lengths_.back());
      allow(all_, id);
      last = text;
    }
    climb_to(0);
    branches_.push_back({.first_token = static_cast<int>(ids_.size())});
  }

  int longest() const { return longest_; }

  /// Sets the bits, which must be clear, of the tokens that may follow `path[0]`. The rest of `path` is scratch.
  /// Calls `tick` now and then.
  template <class Cursor, class Tick>
  void mark(std::vector<Cursor>& path, std::span<std::uint32_t> mask, Tick&& tick) const {
    const outlook start = path[0].ahead();
    if (traits_ & start.refuses) return;
    const std::int64_t room = room_in(start);
    if (room >= 0 && start.within_character) return;
    // Whichever are fewer, the tokens that fit or the others, have their bits changed one by one.
    const bool from_all = room >= usual_length || start.nearly_free;
    if (from_all) allow(mask, all_);
    const auto keep_up_to = [&](std::int64_t characters, int first, int last) {
      if (from_all ? characters >= longest_ : characters < 0) return;
      for (int i = first; i < last; ++i) {
        if ((lengths_[i] <= characters) != from_all) mask[ids_[i] / 32] ^= std::uint32_t{1} << ids_[i] % 32;
      }
    };
    if (room >= 0) return keep_up_to(room, 0, static_cast<int>(ids_.size()));

    for (int at = 0, steps = 0; at + 1 < std::ssize(branches_);) {
      if (++steps % 16 == 0) tick();
      const branch& here = branches_[at];
      if (std::ssize(path) == here.depth) path.push_back(path.back());
      Cursor& cursor = path[here.depth] = path[here.depth - 1];
      const bool fits = cursor.push(here.byte);
      const std::int64_t more =
          fits && here.end > at + 1 && !(traits_ & token_traits::partial) ? room_in(cursor.ahead()) : -1;
      at = fits && more < 0 ? at + 1 : here.end;
      keep_up_to(!fits      ? -1
                 : more < 0 ? unlimited
                            : here.characters + more,
                 here.first_token, branches_[at].first_token);
    }
  }

 private:
  /// They lie in depth-first order, and so do their tokens.
  struct branch {
    unsigned char byte = 0;
    int depth = 0;
    int characters = 0;
    int first_token = 0;
    int end = 0;  // Past those below it.
  };

  static constexpr std::int64_t usual_length = 6;

  std::int64_t room_in(const outlook& ahead) const {
    return (traits_ & ~token_traits::control & ~ahead.takes) == 0 ? ahead.room : -1;
  }

  std::vector<token> ids_;    // Sorted by spelling.
  std::vector<int> lengths_;  // Of those, in characters.
  int longest_ = 0;
  unsigned traits_;
  std::vector<std::uint32_t> all_;
  std::vector<branch> branches_;
};

}  // namespace moraine::detail::grammar
