// A parsed regular expression or grammar rule, and what their two parsers share.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/core/quote.hpp"
#include "moraine/grammar/budget.hpp"
#include "moraine/grammar/text/characters.hpp"

namespace moraine::detail::grammar {

inline constexpr std::int64_t unlimited = std::int64_t{1}
                                          << 40;  ///< As a count or a length. Sums of a few do not overflow.

struct expression {
  enum class kind { sequence, choice, characters, repetition, rule, at_start, at_end };

  kind type = kind::sequence;
  std::vector<expression> parts{};
  character_set characters{};
  std::int64_t least = 0;  ///< Or the rule's number.
  std::int64_t most = 0;

  static expression one_of(character_set set) { return {.type = kind::characters, .characters = std::move(set)}; }
  static expression anything() { return repeated(one_of(inverted({})), 0, unlimited); }

  static expression repeated(expression part, std::int64_t least, std::int64_t most) {
    expression whole{.type = kind::repetition, .least = least, .most = most};
    whole.parts.push_back(std::move(part));
    return whole;
  }
};

/// The text that a parser has yet to read. Mistakes throw `unenforceable`.
class expression_text {
 public:
  static constexpr int max_depth = 64;

  expression_text(std::string_view text, budget& cost) : rest(text) {
    cost.spend(text.size() * 2 * sizeof(expression));
  }

  [[noreturn]] void fail(std::string_view reason) const {
    throw unenforceable(message(reason, rest.empty() ? " at its end" : " before " + quote(rest.substr(0, 24))));
  }

  void check_depth(int depth) const {
    if (depth > max_depth) fail(message("it nests more than ", max_depth, " deep"));
  }

  bool take(std::string_view word) {
    const bool found = rest.starts_with(word);
    if (found) rest.remove_prefix(word.size());
    return found;
  }

  void expect(std::string_view word) {
    if (!take(word)) fail(message("it lacks ", word));
  }

  char32_t character() {
    if (rest.empty()) fail("it lacks a character");
    return take_character(rest);
  }

  char32_t hex(int digits) {
    char32_t code = 0;
    for (; digits > 0; --digits) {
      const int digit = hex_digit(character());
      if (digit < 0 || code > last_character) fail("it has a bad escape");
      code = code << 4 | digit;
    }
    if (code > last_character) fail("it has a bad escape");
    return code;
  }

  /// Reads `*`, `+`, `?` or a count in braces, if one comes next.
  std::optional<std::pair<std::int64_t, std::int64_t>> counts() {
    if (take("*")) return std::pair(std::int64_t{0}, unlimited);
    if (take("+")) return std::pair(std::int64_t{1}, unlimited);
    if (take("?")) return std::pair(std::int64_t{0}, std::int64_t{1});
    const std::string_view before = rest;
    if (take("{")) {
      const std::optional<std::int64_t> least = number();
      const std::optional<std::int64_t> most = take(",") ? number().value_or(unlimited) : least;
      if (most && take("}")) {
        if (*most < least.value_or(0)) fail("it has counts in the wrong order");
        return std::pair(least.value_or(0), *most);
      }
    }
    rest = before;
    return std::nullopt;
  }

  std::string_view rest;

 private:
  std::optional<std::int64_t> number() {
    while (take(" ")) continue;
    unsigned value = 0;
    const auto [end, failure] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
    if (failure == std::errc::result_out_of_range) fail("it has too large a count");
    rest.remove_prefix(end - rest.data());
    while (take(" ")) continue;
    return failure == std::errc{} ? std::optional<std::int64_t>(value) : std::nullopt;
  }
};

}  // namespace moraine::detail::grammar
