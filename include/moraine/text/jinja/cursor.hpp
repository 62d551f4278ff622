// How the parsers read lexemes.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/lexer.hpp"

namespace moraine::detail::jinja {

/// A position in the lexemes.
class cursor {
 public:
  explicit cursor(std::vector<lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  const lexeme& peek(std::size_t ahead = 0) const { return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)]; }
  int line() const { return peek().line; }
  bool at(lexeme::form type) const { return peek().type == type; }

  /// Whether that lexeme is the name or symbol `spelling`.
  bool at(std::string_view spelling, std::size_t ahead = 0) const {
    const lexeme& there = peek(ahead);
    return (there.type == lexeme::form::name || there.type == lexeme::form::symbol) && there.spelling == spelling;
  }

  bool at_any(std::initializer_list<std::string_view> spellings, std::size_t ahead = 0) const {
    return std::any_of(spellings.begin(), spellings.end(), [&](auto spelling) { return at(spelling, ahead); });
  }

  const lexeme& next() {
    const lexeme& passed = peek();
    ++position_;
    return passed;
  }

  bool take(std::string_view spelling) {
    const bool found = at(spelling);
    if (found) ++position_;
    return found;
  }

  void expect(std::string_view spelling) {
    if (!take(spelling)) unexpected(spelling);
  }

  const std::string& expect_name() {
    if (!at(lexeme::form::name)) unexpected("a name");
    return next().spelling;
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    syntax_error(line(), message("expected ", wanted, " but found ", peek().spelling));
  }

  /// Calls `read` for each of the comma-separated items up to `closer`, and takes that too.
  template <class Read>
  void read_items(std::string_view closer, Read read) {
    for (bool first = true; !at(closer); first = false) {
      if (!first && !take(",")) unexpected(closer);
      if (first || !at(closer)) read();
    }
    ++position_;
  }

 private:
  std::vector<lexeme> lexemes_;  // The last is the end.
  std::size_t position_ = 0;
};

}  // namespace moraine::detail::jinja
