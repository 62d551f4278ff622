// Cuts a template into lexemes, trimming white space as Jinja does with `trim_blocks` and `lstrip_blocks`.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/core/byte_order_mark.hpp"
#include "moraine/text/jinja/numbers.hpp"
#include "moraine/text/jinja/printing.hpp"
#include "moraine/text/jinja/unicode.hpp"

namespace moraine::detail::jinja {

[[noreturn]] inline void syntax_error(int line, std::string_view cause) {
  throw damaged_file(message("chat template, line ", line, ": ", cause));
}

[[noreturn]] inline void refuse(int line, std::string_view feature) {
  throw unsupported(message("chat template, line ", line, ": ", feature, " is not supported"));
}

struct lexeme {
  enum class form {
    text,
    name,
    literal,  // A string or a number.
    symbol,   // An operator or bracket, or one of {{ }} {% %}.
    gap,      // A literal that we cannot hold. The spelling says why.
    end,
  };

  form type;
  int line;
  std::string spelling;  // Of a name or symbol.
  value content;         // Of text or a literal.
};

/// Drops a BOM and one final line break, and writes all other line breaks as "\n".
inline std::string normalized_source(std::string_view source) {
  if (source.size() > longest_source) {
    throw unsupported(message("the chat template has ", source.size(), " bytes; the limit is ", longest_source));
  }
  if (to_valid_utf8(source) != source) throw damaged_file("the chat template is not UTF-8 text");
  source = without_bom(source);
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class lexer {
 public:
  explicit lexer(std::string_view source) : source_(normalized_source(source)) {}

  std::vector<lexeme> run() && {
    while (!rest().empty()) {
      read_text();
      if (take("{#")) {
        read_comment();
      } else if (const std::size_t size = tag_size(rest(), "raw")) {
        read_raw(size);
      } else if (take("{%")) {
        read_tag("{%", "%}");
      } else if (take("{{")) {
        read_tag("{{", "}}");
      }
    }
    add(lexeme::form::end, "the end of the template");
    return std::move(lexemes_);
  }

 private:
  static constexpr std::string_view digits = "0123456789";
  static constexpr std::string_view digits_or_gaps = "0123456789_";

  std::string_view rest() const { return std::string_view(source_).substr(position_); }
  bool is_among(std::string_view set, std::size_t ahead) const {
    return ahead < rest().size() && set.find(rest()[ahead]) != std::string_view::npos;
  }
  std::size_t skip_among(std::string_view set, std::size_t ahead) const {
    return std::min(rest().find_first_not_of(set, ahead), rest().size());
  }

  std::string_view advance(std::size_t count) {
    const std::string_view passed = rest().substr(0, count);
    line_ += static_cast<int>(std::count(passed.begin(), passed.end(), '\n'));
    position_ += passed.size();
    return passed;
  }

  bool take(std::string_view expected) { return rest().starts_with(expected) && !advance(expected.size()).empty(); }
  void skip_spaces() { advance(skip_while(rest(), 0, spaces)); }

  void add(lexeme::form type, std::string_view spelling, value content = {}) {
    lexemes_.push_back({type, line_, std::string(spelling), std::move(content)});
  }

  void read_text() {
    std::size_t tag = rest().find('{');
    while (tag != std::string_view::npos && !is_among("{%#", tag + 1)) tag = rest().find('{', tag + 1);
    read_text_before(tag);
  }

  void read_text_before(std::size_t tag) {
    const bool at_line_start = position_ == 0 || source_[position_ - 1] == '\n';
    std::string_view text = advance(tag);

    const std::size_t solid = skip_back_while(text, spaces);
    if (is_among("-", 2)) {
      text = text.substr(0, solid);
    } else if (is_among("%#", 1) && !is_among("+", 2)) {
      const std::size_t line = text.rfind('\n') + 1;  // 0 if there is no line break.
      if ((line > 0 || at_line_start) && solid <= line) text = text.substr(0, line);
    }
    if (!text.empty()) add(lexeme::form::text, "text", value::string(marked_text::trusted(std::string(text))));
  }

  /// The size of the tag that starts `text`, up to its closer, if it holds only `word`. Otherwise 0.
  static std::size_t tag_size(std::string_view text, std::string_view word) {
    if (!text.starts_with("{%")) return 0;
    const auto after_sign = [&](std::size_t at) {
      return at + (text.substr(at, 1) == "-" || text.substr(at, 1) == "+");
    };
    const std::size_t begin = skip_while(text, after_sign(2), spaces);
    if (!text.substr(begin).starts_with(word)) return 0;
    const std::size_t end = skip_while(text, begin + word.size(), spaces);
    return text.substr(after_sign(end)).starts_with("%}") ? end : 0;
  }

  void read_raw(std::size_t opener) {
    const int first_line = line_;
    advance(opener);
    if (!take("%}")) take_closer("%}");  // This tag alone keeps the line break after it.
    std::size_t end = rest().find("{%");
    while (end != std::string_view::npos && tag_size(rest().substr(end), "endraw") == 0)
      end = rest().find("{%", end + 1);
    if (end == std::string_view::npos) syntax_error(first_line, "a raw block is never closed");
    read_text_before(end);
    advance(tag_size(rest(), "endraw"));
    take_closer("%}");
  }

  void skip_sign() {
    if (is_among("-+", 0)) advance(1);
  }

  /// Takes `closer`, its sign and the white space that they remove, if that is what comes next.
  bool take_closer(std::string_view closer) {
    const bool block = closer != "}}";
    const std::string_view sign = rest().substr(0, is_among(block ? "-+" : "-", 0) ? 1 : 0);
    if (!rest().substr(sign.size()).starts_with(closer)) return false;
    advance(sign.size() + closer.size());
    if (sign == "-") skip_spaces();
    if (sign.empty() && block) take("\n");
    return true;
  }

  void read_comment() {
    const int first_line = line_;
    skip_sign();
    while (!take_closer("#}")) {
      if (advance(1).empty()) syntax_error(first_line, "a comment is never closed");
    }
  }

  void read_tag(std::string_view opener, std::string_view closer) {
    const int first_line = line_;
    add(lexeme::form::symbol, opener);
    skip_sign();
    braces_ = 0;
    for (skip_spaces(); braces_ > 0 || !take_closer(closer); skip_spaces()) {
      if (rest().empty()) syntax_error(first_line, message(opener, " is never closed"));
      if (is_among(digits, 0)) {
        read_number();
      } else if (unicode().name_start(first_character(rest()).code)) {
        read_name();
      } else if (is_among("'\"", 0)) {
        read_string();
      } else {
        read_symbol();
      }
    }
    add(lexeme::form::symbol, closer);
  }

  void read_name() {
    const std::string_view name =
        advance(skip_while(rest(), 0, [](char32_t code, std::string_view) { return unicode().name_part(code); }));
    if (name.size() > longest_name) refuse(line_, message("a name of more than ", longest_name, " letters"));
    add(lexeme::form::name, name);
  }

  void read_number() {
    const bool other_base = is_among("0", 0) && is_among("xXoObB", 1);
    const std::size_t whole = other_base ? skip_among("0123456789abcdefABCDEF_", 2) : skip_among(digits_or_gaps, 0);
    std::size_t end = whole;
    if (!other_base && source_[position_ - 1] != '.') {  // `a.0.1` is two subscripts.
      if (is_among(".", end) && is_among(digits, end + 1)) end = skip_among(digits_or_gaps, end + 1);
      const std::size_t exponent = end + (is_among("+-", end + 1) ? 2 : 1);
      if (is_among("eE", end) && is_among(digits, exponent)) end = skip_among(digits_or_gaps, exponent);
    }
    const std::string_view text = advance(end);
    std::optional<value> number;
    try {
      if (end == whole) number = parse_integer(text, 0);
    } catch (const failure&) {
      return add(lexeme::form::gap, "an integer over 64 bits");
    }
    if (const auto real = end == whole ? std::nullopt : parse_real(text)) number = value::real(*real);
    if (!number) syntax_error(line_, message(quote(text), " is no number"));
    add(lexeme::form::literal, "a number", *number);
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view mark = advance(1);
    std::string text;
    gap_ = {};
    while (!take(mark)) {
      if (rest().empty()) syntax_error(first_line, "a string is never closed");
      if (take("\\")) {
        read_escape(text);
      } else {
        text += advance(1);
      }
    }
    if (!gap_.empty()) return add(lexeme::form::gap, gap_);
    add(lexeme::form::literal, "a string", value::string(marked_text::trusted(std::move(text))));
  }

  void read_escape(std::string& text) {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    if (rest().empty() || take("\n")) return;
    if (is_among(letters, 0)) {
      text += meanings[letters.find(advance(1))];
    } else if (is_among("01234567", 0)) {
      std::size_t count = 1;
      while (count < 3 && is_among("01234567", count)) ++count;
      append_character(text, read_code(count, 8));
    } else if (is_among("xuU", 0)) {
      const char letter = advance(1)[0];
      append_character(text, read_code(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16));
    } else if (rest()[0] == 'N') {
      gap_ = "the escape \\N";
    } else if (const utf8_character next = first_character(rest()); next.size > 1) {
      text += code_escape(next.code);  // Jinja escapes the character first, and the two backslashes then make one.
      advance(next.size);
    } else {
      text += '\\';
    }
  }

  char32_t read_code(std::size_t count, int base) {
    const std::string_view text = advance(count);
    std::uint32_t code = 0;
    const char* stop = std::from_chars(text.data(), text.data() + text.size(), code, base).ptr;
    if (std::cmp_not_equal(stop - text.data(), count) || code > 0x10FFFF) {
      syntax_error(line_, "a string has a bad escape");
    }
    if (code >= 0xD800 && code < 0xE000) gap_ = "a surrogate in a string";
    return code;
  }

  void read_symbol() {
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (take(pair)) return add(lexeme::form::symbol, pair);
    }
    if (!is_among("+-*/%~<>=()[]{}.,:|", 0)) {
      syntax_error(line_, message("unexpected character at ", quote(rest())));
    }
    braces_ += is_among("{", 0) - is_among("}", 0);
    add(lexeme::form::symbol, advance(1));
  }

  const std::string source_;
  std::size_t position_ = 0;
  int line_ = 1;
  int braces_ = 0;        // Open in the current tag. While there are any, "}}" closes dicts and not the tag.
  std::string_view gap_;  // What we lack for the current string.
  std::vector<lexeme> lexemes_;
};

}  // namespace moraine::detail::jinja
