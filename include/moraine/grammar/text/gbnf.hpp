// Grammars in GBNF, the notation of llama.cpp.
#pragma once

#include <algorithm>
#include <cctype>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/core/byte_order_mark.hpp"
#include "moraine/grammar/text/expression.hpp"

namespace moraine::detail::grammar {

class gbnf_parser {
 public:
  /// The rules by number, `root` first. Throws `unenforceable`.
  static std::vector<expression> parse(std::string_view source, budget& cost) {
    gbnf_parser parser(without_bom(source), cost);
    parser.number_of("root");
    for (parser.skip_blanks(); !parser.text_.rest.empty();) parser.rule();
    for (const auto& [name, number] : parser.numbers_) {
      if (parser.rules_[number].parts.empty()) throw unenforceable("it lacks the rule " + quote(name));
    }
    return std::move(parser.rules_);
  }

 private:
  using kind = expression::kind;

  gbnf_parser(std::string_view source, budget& cost) : text_(source, cost) {}

  int number_of(std::string_view name) {
    const auto [found, added] = numbers_.try_emplace(name, static_cast<int>(rules_.size()));
    if (added) rules_.emplace_back();
    return found->second;
  }

  void skip_blanks() {
    for (;;) {
      if (text_.take("#")) text_.rest.remove_prefix(std::min(text_.rest.find_first_of("\r\n"), text_.rest.size()));
      if (!text_.take(" ") && !text_.take("\t") && !text_.take("\r") && !text_.take("\n")) return;
    }
  }

  std::string_view name() {
    const auto end = std::ranges::find_if_not(
        text_.rest, [](unsigned char byte) { return std::isalnum(byte) || byte == '-' || byte == '_'; });
    const std::string_view found(text_.rest.begin(), end);
    text_.expect(found);
    skip_blanks();
    return found;
  }

  bool rule_begins() {
    const std::string_view before = text_.rest;
    const bool found = !name().empty() && text_.take("::=");
    text_.rest = before;
    return found;
  }

  void rule() {
    if (!rule_begins()) text_.fail("it lacks a name and ::=");
    const int number = number_of(name());
    text_.expect("::=");
    expression body = choice(0);
    rules_[number] = std::move(body);
  }

  /// A rule ends where the next begins, so lines may break anywhere.
  expression choice(int depth) {
    text_.check_depth(depth);
    expression all{kind::choice, {expression{}}};
    for (skip_blanks(); !text_.rest.empty() && text_.rest[0] != ')' && !rule_begins(); skip_blanks()) {
      if (text_.take("|")) {
        all.parts.emplace_back();
        continue;
      }
      expression part = atom(depth);
      skip_blanks();
      for (int nested = 0; const auto counts = text_.counts(); skip_blanks()) {
        text_.check_depth(nested += 16);
        part = expression::repeated(std::move(part), counts->first, counts->second);
      }
      all.parts.back().parts.push_back(std::move(part));
    }
    return all;
  }

  expression atom(int depth) {
    if (text_.take(".")) return expression::one_of(inverted({}));
    if (text_.take("[")) return expression::one_of(bracketed());
    if (text_.take("(")) {
      expression inner = choice(depth + 1);
      text_.expect(")");
      return inner;
    }
    if (text_.take("\"")) {
      expression literal;
      while (!text_.take("\"")) {
        const char32_t code = character();
        literal.parts.push_back(expression::one_of({{code, code}}));
      }
      return literal;
    }
    if (text_.rest.starts_with('<') || text_.rest.starts_with("!<")) text_.fail("it names a token, and not its text,");
    const std::string_view called = name();
    if (called.empty()) text_.fail("it lacks a string, a class or a rule's name");
    return {.type = kind::rule, .least = number_of(called)};
  }

  character_set bracketed() {
    const bool negated = text_.take("^");
    character_set all;
    while (!text_.take("]")) {
      const char32_t first = character();
      all.push_back({first, !text_.rest.starts_with("-]") && text_.take("-") ? character() : first});
      if (all.back().empty()) text_.fail("it has a range in the wrong order");
    }
    return negated ? inverted(all) : all;
  }

  char32_t character() {
    if (!text_.take("\\")) return text_.character();
    const char32_t letter = text_.character();
    switch (letter) {
      case 'x': return text_.hex(2);
      case 'u': return text_.hex(4);
      case 'U': return text_.hex(8);
      case 't': return '\t';
      case 'n': return '\n';
      case 'r': return '\r';
      default: break;
    }
    if (letter > '~' || std::isalnum(static_cast<int>(letter))) text_.fail("it has an unknown escape");
    return letter;
  }

  expression_text text_;
  std::map<std::string_view, int> numbers_;
  std::vector<expression> rules_;  // One that is not yet defined has no parts.
};

}  // namespace moraine::detail::grammar
