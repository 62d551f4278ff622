// A model's tokens, sorted so that few need to be tried one by one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "moraine/engine/constraint.hpp"
#include "moraine/grammar/match/answer_cursor.hpp"
#include "moraine/grammar/match/token_tree.hpp"

namespace moraine::detail::grammar {

/// Serves all threads.
class vocabulary {
 public:
  using mask = std::vector<std::uint32_t>;

  explicit vocabulary(answer_syntax given) : syntax(std::move(given)) {
    std::string markers;
    for (const std::string_view opener : syntax.frame.openers) markers += opener.substr(0, 1);
    if (const auto& parameters = syntax.frame.parameters) {
      markers += {parameters->after_key[0], value_ending(*parameters)[0]};
    }
    if (const std::string_view mark = syntax.frame.string_mark; !mark.empty())
      markers += {mark[0], marked_cursor::key_end};
    std::vector<std::vector<token>> sorted(token_traits::partial + 1);
    for (token id = 0; id < std::ssize(syntax.spellings); ++id) {
      if (syntax.spellings[id].empty() || std::ranges::count(syntax.end_tokens, id) != 0) continue;
      sorted[traits_of(syntax.spellings[id], markers)].push_back(id);
    }
    for (std::vector<token>& ids : sorted) trees_.emplace_back(syntax.spellings, std::move(ids), trees_.size());
  }

  const answer_syntax syntax;

  /// The tokens that may follow `path[0]`, as `token_tree::mark` finds them.
  template <class Tick>
  mask after(std::vector<answer_cursor>& path, Tick tick) const {
    mask found(words());
    const outlook start = path[0].ahead();
    if (start.only_string && start.room < 0) {
      found = plain_after(*start.only_string);
    } else {
      trees_[0].mark(path, found, tick);
    }
    for (const token_tree& tree : std::span(trees_).subspan(1)) tree.mark(path, found, tick);
    if (path[0].may_end()) {
      for (const token id : syntax.end_tokens) allow(found, id);
    }
    return found;
  }

 private:
  static constexpr std::size_t max_kept_bytes = 32 << 20;

  static unsigned traits_of(std::string_view text, std::string_view markers) {
    const bool has_quote = text.find('"') != std::string_view::npos;
    unsigned traits = 0;
    while (!text.empty()) {
      const utf8_character next = first_character(text);
      if (next.state != utf8_character::status::valid) return token_traits::partial;
      if (next.code < ' ' || next.code == '"' || next.code == '\\' || next.code == 0x7F) {
        traits |= token_traits::escaped;
      }
      if (next.code < ' ' && !has_quote) traits |= token_traits::control;
      if (markers.find(text[0]) != std::string_view::npos) traits |= token_traits::marker;
      text.remove_prefix(next.size);
    }
    return traits;
  }

  std::size_t words() const { return (syntax.spellings.size() + 31) / 32; }

  /// A pattern can make it necessary to try most tokens. Later requests are likely to have the same one.
  mask plain_after(const string_cursor& text) const {
    const string_cursor::position where = text.where(trees_[0].longest());
    if (const std::lock_guard lock(mutex_); kept_.contains(where)) return kept_.at(where);
    mask found(words());
    std::vector path{text};
    int ticks = 0;
    trees_[0].mark(path, found, [&] { ++ticks; });
    const std::size_t bytes = where.text->bytes() + sizeof found[0] * found.size();
    if (ticks < 64 || bytes > max_kept_bytes / 16) return found;

    const std::lock_guard lock(mutex_);
    if (kept_bytes_ + bytes > max_kept_bytes) {
      kept_.clear();
      kept_bytes_ = 0;
    }
    kept_bytes_ += bytes;
    return kept_[where] = found;
  }

  struct position_hash {
    std::size_t operator()(const string_cursor::position& where) const {
      return boost::hash_value(std::tuple(where.text->hash(), where.state, where.lacking, where.spare));
    }
  };

  std::vector<token_tree> trees_;  // By their tokens' traits.
  mutable std::mutex mutex_;
  mutable std::unordered_map<string_cursor::position, mask, position_hash> kept_;
  mutable std::size_t kept_bytes_ = 0;
};

}  // namespace moraine::detail::grammar
