// Text as it is being written: a string of some shapes, the text of a grammar, and text that must lack some words.
//
// A cursor is a value. `push` takes one more byte, and is false if no allowed text goes on so; the cursor is then
// spoilt. `outlook` says what may come next without trying each token.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/grammar/schema/shapes.hpp"

namespace moraine::detail::grammar {

/// What a token has besides plain text.
struct token_traits {
  enum : unsigned {
    marker = 1,   ///< A character that may begin the markup of a call.
    escaped = 2,  ///< One that a JSON string must escape.
    control = 4,  ///< Among those, a control character, and no quote that could have ended the string before it.
    partial = 8,  ///< Bytes that are not whole characters.
  };
};

class string_cursor;

struct outlook {
  std::int64_t room = -1;  ///< If not negative, exactly the plain texts of up to so many more characters may follow.
  unsigned takes = 0;      ///< The traits for which that holds too.
  bool within_character = false;       ///< The rest of one comes first.
  const string_cursor* only_string{};  ///< Where it alone decides about plain text.
  unsigned refuses = 0;                ///< Traits that no token may have.
  bool nearly_free = false;            ///< A hint: most tokens may follow, though each must be tried.

  /// For a cursor in which more readings are alive than this one.
  outlook among_others() const {
    return room == unlimited ? outlook{room, takes, within_character} : outlook{.nearly_free = nearly_free};
  }

  outlook but_for(unsigned traits) const { return {room, takes & ~traits, within_character, only_string}; }

  outlook in_json() const {
    return {room, takes & token_traits::marker, within_character, only_string, token_traits::control};
  }
};

/// The nodes that a value matches.
using node_list = std::vector<const node*>;

/// Whether `test` holds for an edge that one of the characters takes.
template <class Test>
bool any_edge(const edges& all, const character_reader::candidates& characters, Test test) {
  return std::ranges::any_of(characters,
                             [&](character_range some) { return std::ranges::any_of(edges_on(all, some), test); });
}

class string_cursor {
 public:
  void add(const node* owner, const string_shape& shape) { options_.push_back({owner, &shape}); }
  bool empty() const { return options_.empty(); }
  bool between_characters() const { return reader_.between_characters(); }

  bool push(unsigned char byte, bool escapes = false) {
    const character_reader::candidates next = reader_.push(byte, escapes);
    const bool whole = reader_.between_characters();
    bool counts = false;  // Once no length matters, cursors that differ only in it are equal.
    auto kept = options_.begin();
    for (option each : options_) {
      const auto leads_on = [&](const edge& way) {
        if (whole) each.state = way.to;
        return each.shape->may_finish(way.to, length_ + 1);
      };
      if (!any_edge((*each.shape->text)[each.state].next, next, leads_on)) continue;
      counts |= length_ < each.shape->shortest || each.shape->longest != unlimited;
      *kept++ = each;
    }
    options_.erase(kept, options_.end());
    if (whole && counts) ++length_;
    return !options_.empty();
  }

  /// If the string ended here.
  node_list matched() const {
    node_list owners;
    for (const option& each : options_) {
      const bool ends = (*each.shape->text)[each.state].accepts && length_ >= each.shape->shortest;
      if (ends && between_characters()) owners.push_back(each.owner);
    }
    return owners;
  }

  outlook ahead() const {
    if (reader_.in_escape()) return {};
    const bool within = !between_characters();
    outlook found{-1, token_traits::marker | token_traits::escaped, within,
                  options_.size() == 1 && !within ? this : nullptr};
    bool known = true;
    for (const option& each : options_) {
      const language::state& here = (*each.shape->text)[each.state];
      const unsigned takes = token_traits::marker | (here.keeps_all_text ? unsigned{token_traits::escaped} : 0);
      if (here.keeps_plain_text && each.shape->longest == unlimited) return {unlimited, takes, within};
      known &= here.keeps_plain_text;
      found.takes &= takes;
      found.room = std::max(found.room, each.shape->longest - length_ - here.distance - (within ? 1 : 0));
    }
    if (!known) found.room = -1;
    return found;
  }

  /// All that decides which texts of up to `horizon` characters may come next, if there is one option.
  struct position {
    language_ptr text;
    int state;
    std::int64_t lacking;
    std::int64_t spare;

    bool operator==(const position& other) const {
      return state == other.state && lacking == other.lacking && spare == other.spare &&
             (text == other.text || *text == *other.text);
    }
  };

  position where(std::int64_t horizon) const {
    const string_shape& shape = *options_[0].shape;
    const std::int64_t lacking = std::max(shape.shortest - length_, std::int64_t{0});
    const std::int64_t spare = shape.longest - length_;
    const bool far = spare > horizon + lacking + std::ssize(shape.text->states());
    return {shape.text, options_[0].state, lacking, far ? unlimited : spare};
  }

  bool operator==(const string_cursor&) const = default;

 private:
  struct option {
    const node* owner;
    const string_shape* shape;
    int state = 0;
    bool operator==(const option&) const = default;
  };

  std::vector<option> options_;
  character_reader reader_;
  std::int64_t length_ = 0;
};

/// Pushing may throw `unenforceable`, since it can grow the network.
struct network_cursor {
  network* rules;
  int state = 0;
  character_reader reader{};

  bool push(unsigned char byte) {
    const character_reader::candidates next = reader.push(byte, false);
    return any_edge(rules->edges_of(state), next, [&](const edge& way) {
      if (reader.between_characters()) state = way.to;
      return true;
    });
  }

  bool may_end() const { return reader.between_characters() && rules->accepts(state); }

  outlook ahead() const {
    if (!keeps_plain_text(rules->edges_of(state), state)) return {};
    return {unlimited, token_traits::marker, !reader.between_characters()};
  }

  bool operator==(const network_cursor&) const = default;
};

/// Keeps the end of a text as far as that begins one of some words.
struct word_watch {
  std::string tail{};

  /// Whether the byte completes a word.
  bool push(char byte, std::span<const std::string_view> words) {
    for (tail += byte; !tail.empty(); tail.erase(0, 1)) {
      const auto begun = std::ranges::find_if(words, [&](std::string_view word) { return word.starts_with(tail); });
      if (begun != words.end()) return begun->size() == tail.size();
    }
    return false;
  }

  bool operator==(const word_watch&) const = default;
};

}  // namespace moraine::detail::grammar
