// Values as text, exactly as Python's `str` and `repr` write them.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/text/jinja/strings.hpp"

namespace moraine::detail::jinja {

/// The shortest digits that read back as the same number, with an exponent outside [1e-4, 1e16).
inline std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  const auto written = std::to_chars(digits.data(), digits.data() + digits.size(), number,
                                     plain ? std::chars_format::fixed : std::chars_format::scientific);
  std::string text(digits.data(), written.ptr);
  if (plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

inline std::string number_repr(const value& number) {
  if (number.is(kind::real)) return float_repr(number.as_real());
  if (number.is(kind::large_integer)) return std::to_string(static_cast<std::uint64_t>(number.as_number()));
  return std::to_string(number.as_integer());
}

inline std::string hex_escape(char letter, char32_t code, int digits) {
  std::string text{'\\', letter};
  for (int shift = 4 * (digits - 1); shift >= 0; shift -= 4) text += "0123456789abcdef"[code >> shift & 15];
  return text;
}

/// The escape of `code` if it is among `codes`, which `letters` name in the same order.
inline std::optional<std::string> letter_escape(char32_t code, std::string_view codes, std::string_view letters) {
  const std::size_t found = code < 0x80 ? codes.find(static_cast<char>(code)) : std::string_view::npos;
  if (found == std::string_view::npos) return std::nullopt;
  return std::string{'\\', letters[found]};
}

inline bool is_printable(char32_t code) {
  // The categories from Zs on are the separators and the "others".
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

inline std::string code_escape(char32_t code) {
  return code < 0x100 ? hex_escape('x', code, 2) : code < 0x10000 ? hex_escape('u', code, 4) : hex_escape('U', code, 8);
}

inline void write_string_repr(text_builder& out, const value& subject) {
  const std::string_view text = subject.as_string();
  const bool double_quotes = text.find('\'') != text.npos && text.find('"') == text.npos;
  const std::string_view mark = double_quotes ? "\"" : "'";
  if (subject.markup) out.append("Markup(");
  out.append(mark, subject.from_request);
  append_escaped(out, subject.as_text(), [&](char32_t code) -> std::optional<std::string> {
    if (code == '\'' && !double_quotes) return "\\'";
    if (auto escape = letter_escape(code, "\\\n\r\t", "\\nrt")) return escape;
    if (is_printable(code)) return std::nullopt;
    return code_escape(code);
  });
  out.append(mark, subject.from_request);
  if (subject.markup) out.append(")");
}

inline void write_repr(text_builder& out, const value& subject) {
  const nesting level = out.work().descend();
  const auto write = [&](std::string_view text) { out.append(text, subject.from_request); };
  const auto write_items = [&](std::string_view open, std::string_view close) {
    const collection& contents = subject.contents();
    write(open);
    for (std::size_t i = 0; i < contents.items.size(); ++i) {
      if (i > 0) write(", ");
      if (subject.is(kind::dict) || subject.is(kind::name_space)) {
        write_repr(out, contents.keys[i]);
        write(": ");
      }
      write_repr(out, contents.items[i]);
    }
    write(close);
  };
  switch (subject.type()) {
    case kind::undefined: return write("Undefined");
    case kind::none: return write("None");
    case kind::boolean: return write(is_true(subject) ? "True" : "False");
    case kind::integer:
    case kind::large_integer:
    case kind::real: return write(number_repr(subject));
    case kind::string: return write_string_repr(out, subject);
    case kind::list: return write_items("[", "]");
    case kind::tuple: return write_items("(", subject.contents().items.size() == 1 ? ",)" : ")");
    case kind::dict: return write_items("{", "}");
    case kind::name_space: return write_items("<Namespace {", "}>");
    case kind::view: return write_items(subject.contents().label + "([", "])");
    default: break;
  }
  // For the others, Python prints an address.
  if (!subject.is(kind::range) || subject.contents().label.empty()) lack("printing ", subject.type_name());
  write(subject.contents().label);
}

/// What `{{ subject }}` shows.
inline void write_text(text_builder& out, const value& subject) {
  if (subject.is(kind::string)) {
    out.append(subject.as_text());
  } else if (!subject.is(kind::undefined)) {
    write_repr(out, subject);
  }
}

inline value to_string(const value& subject, budget& work) {
  if (subject.is(kind::string)) return subject;
  text_builder out(work);
  work.spend_steps(4);
  write_text(out, subject);
  return value::string(out);
}

/// `str`, `repr` or `ascii`, for the conversion letters s, r and a. The result is not markup.
inline value convert(char letter, const value& subject, budget& work) {
  text_builder out(work);
  if (letter == 's') {
    write_text(out, subject);
  } else {
    write_repr(out, subject);
  }
  if (letter != 'a') return value::string(out);
  text_builder ascii(work);
  append_escaped(ascii, out.take(),
                 [](char32_t code) { return code < 0x80 ? std::nullopt : std::optional(code_escape(code)); });
  return value::string(ascii);
}

/// The value as markup: its text with HTML escaped, unless it is markup already.
inline value escape(const value& subject, budget& work) {
  if (subject.markup) return subject;
  text_builder out(work);
  append_escaped(out, to_string(subject, work).as_text(), [](char32_t code) -> std::optional<std::string> {
    switch (code) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '\'': return "&#39;";
      case '"': return "&#34;";
      default: return std::nullopt;
    }
  });
  value result = value::string(out);
  result.markup = true;
  return result;
}

/// What `part` becomes when it is put into the string `whole`.
inline value fit_for(const value& whole, const value& part, budget& work) {
  return whole.markup ? escape(part, work) : part;
}

}  // namespace moraine::detail::jinja
