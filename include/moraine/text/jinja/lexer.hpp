// Cuts a template into lexemes, trimming white space as Jinja does with `trim_blocks` and `lstrip_blocks`.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/strings.hpp"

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
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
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
  static constexpr std::string_view name_characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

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
      } else if (is_among(name_characters, 0)) {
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
    const std::string_view name = advance(skip_among(name_characters, 0));
    if (name.size() > longest_name) refuse(line_, message("a name of more than ", longest_name, " letters"));
    // What follows this statement need not be made of lexemes, so the parser might never see it.
    if (name == "raw" && lexemes_.back().spelling == "{%") refuse(line_, "the statement \"raw\"");
    add(lexeme::form::name, name);
  }

  void read_number() {
    const std::size_t whole = skip_among(digits, 0);
    std::size_t end = whole;
    if (source_[position_ - 1] != '.') {  // `a.0.1` is two subscripts.
      if (is_among(".", end) && is_among(digits, end + 1)) end = skip_among(digits, end + 1);
      const std::size_t exponent = end + (is_among("+-", end + 1) ? 2 : 1);
      if (is_among("eE", end) && is_among(digits, exponent)) end = skip_among(digits, exponent);
    }
    const std::string text(advance(skip_among(name_characters, end)));
    const auto read = [&](auto number) {
      const auto [stop, status] = std::from_chars(text.data(), text.data() + text.size(), number);
      if (status != std::errc() || stop != text.data() + text.size()) refuse(line_, message("the number ", text));
      return number;
    };
    add(lexeme::form::literal, "a number",
        end == whole ? value::integer(read(std::int64_t{})) : value::real(read(0.0)));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view mark = advance(1);
    std::string text;
    while (!take(mark)) {
      if (rest().empty()) syntax_error(first_line, "a string is never closed");
      if (take("\\")) {
        read_escape(text);
      } else {
        text += advance(1);
      }
    }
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
    } else if (rest()[0] == 'N' || static_cast<unsigned char>(rest()[0]) >= 0x80) {
      refuse(line_, message("the escape at ", quote(rest())));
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
    if (code >= 0xD800 && code < 0xE000) refuse(line_, "a surrogate in a string");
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
  int braces_ = 0;  // Open in the current tag. While there are any, "}}" closes dicts and not the tag.
  std::vector<lexeme> lexemes_;
};

}  // namespace moraine::detail::jinja
