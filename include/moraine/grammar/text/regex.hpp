// Regular expressions in the syntax of ECMAScript, as JSON Schema has them.
#pragma once

#include <utf8proc.h>

#include <cctype>
#include <string_view>
#include <utility>

#include "moraine/grammar/text/language.hpp"

namespace moraine::detail::grammar {

/// Throws `unenforceable` for a mistake, and for what no automaton of ours does.
class regex_parser {
 public:
  /// The strings that match from end to end.
  static language_ptr whole(std::string_view pattern, budget& cost) { return regex_parser(pattern, cost).parse(false); }

  /// The strings that have a match somewhere.
  static language_ptr search(std::string_view pattern, budget& cost) { return regex_parser(pattern, cost).parse(true); }

 private:
  using kind = expression::kind;

  regex_parser(std::string_view pattern, budget& cost) : text_(pattern, cost), cost_(cost) {}

  /// A lookahead at the very start is one more language that the string must be in, or not be in.
  language_ptr parse(bool anywhere) {
    language_ptr allowed = language::everything();
    const bool anchored = text_.rest.starts_with("^(?=") || text_.rest.starts_with("^(?!");
    if (anchored) text_.expect("^");
    bool looked = false;
    for (bool wanted = false; (anchored || !anywhere) && ((wanted = text_.take("(?=")) || text_.take("(?!"));) {
      const language_ptr ahead = language::of({.parts = {choice(1), expression::anything()}}, cost_);
      text_.expect(")");
      allowed = wanted ? language::both(allowed, ahead, cost_) : language::without(allowed, ahead, cost_);
      looked = true;
    }
    expression body = choice(0);
    if (!text_.rest.empty()) text_.fail("it lacks (");
    if (looked && body.parts.size() > 1) text_.fail("it has a lookahead in one of several alternatives");
    if (anywhere) body = {.parts = {anchored ? expression{} : expression::anything(), body, expression::anything()}};
    return language::both(allowed, language::of(body, cost_), cost_);
  }

  expression choice(int depth) {
    text_.check_depth(depth);
    expression all{kind::choice, {expression{}}};
    while (!text_.rest.empty() && text_.rest[0] != ')') {
      if (text_.take("|")) {
        all.parts.emplace_back();
        continue;
      }
      expression part = atom(depth);
      if (const auto counts = text_.counts()) {
        part = expression::repeated(std::move(part), counts->first, counts->second);
        text_.take("?");  // A lazy repetition matches the same strings.
      }
      all.parts.back().parts.push_back(std::move(part));
    }
    return all;
  }

  expression atom(int depth) {
    if (text_.counts()) text_.fail("it has nothing to repeat");
    if (text_.take("^") || text_.take("\\A")) return {kind::at_start};
    if (text_.take("$") || text_.take("\\Z") || text_.take("\\z")) return {kind::at_end};
    if (text_.take(".")) return expression::one_of(inverted({{'\n', '\n'}}));
    if (text_.take("[")) return expression::one_of(bracketed());
    if (!text_.take("(")) return expression::one_of(member(false));
    if (text_.take("?") && !text_.take(":")) {
      const bool named = !text_.take("<=") && !text_.take("<!") && (text_.take("<") || text_.take("P<"));
      if (!named) text_.fail("it has a flag, or a lookaround that is not at its start");
      while (text_.character() != '>') continue;
    }
    expression inner = choice(depth + 1);
    text_.expect(")");
    return inner;
  }

  character_set bracketed() {
    const auto single = [](const character_set& set) { return set.size() == 1 && set[0].first == set[0].last; };
    const bool negated = text_.take("^");
    character_set all;
    while (!text_.take("]")) {
      character_set some = member(true);
      if (single(some) && !text_.rest.starts_with("-]") && text_.take("-")) {
        const character_set last = member(true);
        some.push_back(single(last) ? character_range{some[0].first, last[0].last} : character_range{'-', '-'});
        if (some.back().empty()) text_.fail("it has a range in the wrong order");
        all.insert(all.end(), last.begin(), last.end());
      }
      all.insert(all.end(), some.begin(), some.end());
    }
    return negated ? inverted(all) : all;
  }

  /// One character, or a class that an escape names.
  character_set member(bool in_brackets) {
    const auto one = [](char32_t character) { return character_set{{character, character}}; };
    if (!text_.take("\\")) return one(text_.character());
    const char32_t letter = text_.character();
    if (letter > 'z' || !std::isalnum(static_cast<int>(letter))) return one(letter);
    const auto named = [&](const character_set& set) { return letter >= 'a' ? set : inverted(set); };
    switch (letter | 0x20) {
      case 'd': return named({{'0', '9'}});
      case 'w': return named({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
      case 's': return named(spaces());
      case 'p': return named(category());
      default: break;
    }
    if (letter == 'x') return one(text_.hex(2));
    if (letter == 'u') return one(code_point());
    if (letter == 'c') return one(text_.character() & 31);
    const std::size_t found = std::string_view(in_brackets ? "0tnvfrb" : "0tnvfr").find(static_cast<char>(letter));
    if (found == std::string_view::npos) text_.fail(message("it has \\", static_cast<char>(letter)));
    return one("\0\t\n\v\f\r\b"[found]);
  }

  char32_t code_point() {
    if (text_.take("{")) {
      const char32_t code = text_.hex(static_cast<int>(std::min<std::size_t>(text_.rest.find('}'), 8)));
      text_.expect("}");
      return code;
    }
    const char32_t unit = text_.hex(4);
    if (unit < 0xD800 || unit > 0xDBFF || !text_.take("\\u")) return unit;
    return 0x10000 + ((unit - 0xD800) << 10) + (text_.hex(4) & 0x3FF);
  }

  static character_set spaces() {
    character_set all{{'\t', '\r'}, {0x2000, 0x200A}, {0x2028, 0x2029}};
    for (const char32_t each : {0x20, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000, 0xFEFF}) all.push_back({each, each});
    return all;
  }

  /// A general category of Unicode, by its one or two letters.
  character_set category() {
    static const auto runs = [] {
      std::vector<std::pair<std::string_view, character_range>> all;
      for (char32_t code = 0; code <= last_character; ++code) {
        const char* name = utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
        if (all.empty() || all.back().first.data() != name) all.emplace_back(name, character_range{code, code});
        all.back().second.last = code;
      }
      return all;
    }();
    text_.expect("{");
    const std::string_view wanted = text_.rest.substr(0, text_.rest.find('}'));
    cost_.spend(runs.size() * sizeof(character_range));
    character_set found;
    for (const auto& [name, range] : runs) {
      if (!wanted.empty() && name.starts_with(wanted)) found.push_back(range);
    }
    if (found.empty()) text_.fail("it has a property that is no general category");
    text_.expect(wanted);
    text_.expect("}");
    return found;
  }

  expression_text text_;
  budget& cost_;
};

}  // namespace moraine::detail::grammar
