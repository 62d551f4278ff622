// Values as text, exactly as Python's `str`, `repr` and `json.dumps` write them.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <numeric>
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
  if (number.is(kind::real)) return float_repr(static_cast<double>(number.as_number()));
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
    return code < 0x100     ? hex_escape('x', code, 2)
           : code < 0x10000 ? hex_escape('u', code, 4)
                            : hex_escape('U', code, 8);
  });
  out.append(mark, subject.from_request);
  if (subject.markup) out.append(")");
}

inline void write_repr(text_builder& out, const value& subject) {
  out.work().spend_steps();
  const auto write = [&](std::string_view text) { out.append(text, subject.from_request); };
  const auto write_items = [&](std::string_view open, std::string_view close) {
    const collection& contents = subject.contents();
    write(open);
    for (std::size_t i = 0; i < contents.items.size(); ++i) {
      if (i > 0) write(", ");
      if (subject.is(kind::dict)) {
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
    default: fail("printing ", subject.type_name(), " is not supported");
  }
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
  write_text(out, subject);
  return value::string(out);
}

struct json_style {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<marked_text> indent;  // Of one level. Without it, all is on one line.
  marked_text item_separator;
  marked_text key_separator;
};

class json_writer {
 public:
  json_writer(text_builder& out, const json_style& style) : out_(out), style_(style) {}

  void write(const value& subject, int level = 0) {
    out_.work().spend_steps();
    if (subject.is(kind::string)) {
      write_string(subject);
    } else if (subject.is(kind::list) || subject.is(kind::tuple) || subject.is(kind::dict)) {
      write_items(subject, level);
    } else {
      out_.append(scalar(subject), subject.from_request);
    }
  }

 private:
  static std::string scalar(const value& subject) {
    if (subject.is(kind::none)) return "null";
    if (subject.is(kind::boolean)) return is_true(subject) ? "true" : "false";
    if (!subject.is_number()) fail("tojson cannot write ", subject.type_name());
    const long double number = subject.as_number();
    if (std::isnan(number)) return "NaN";
    if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
    return number_repr(subject);
  }

  void write_string(const value& subject) {
    out_.append("\"", subject.from_request);
    append_escaped(out_, subject.as_text(), [&](char32_t code) -> std::optional<std::string> {
      if (auto escape = letter_escape(code, "\"\\\n\r\t\b\f", "\"\\nrtbf")) return escape;
      if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii)) return std::nullopt;
      if (code < 0x10000) return hex_escape('u', code, 4);
      return hex_escape('u', 0xD800 + ((code - 0x10000) >> 10), 4) + hex_escape('u', 0xDC00 + (code & 0x3FF), 4);
    });
    out_.append("\"", subject.from_request);
  }

  void write_key(const value& key) {
    if (key.is(kind::string)) {
      write_string(key);
    } else {
      out_.append(message('"', scalar(key), '"'), key.from_request);
    }
    out_.append(style_.key_separator);
  }

  void write_items(const value& subject, int level) {
    const collection& contents = subject.contents();
    const bool dict = subject.is(kind::dict);
    std::vector<std::size_t> order(contents.items.size());
    std::iota(order.begin(), order.end(), 0);
    if (dict && style_.sort_keys) {
      std::sort(order.begin(), order.end(),
                [&](auto a, auto b) { return contents.keys[a].as_string() < contents.keys[b].as_string(); });
    }
    out_.append(dict ? "{" : "[", subject.from_request);
    for (const std::size_t i : order) {
      if (i != order.front()) out_.append(style_.item_separator);
      start_line(level + 1);
      if (dict) write_key(contents.keys[i]);
      write(contents.items[i], level + 1);
    }
    if (!order.empty()) start_line(level);
    out_.append(dict ? "}" : "]", subject.from_request);
  }

  void start_line(int level) {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level; ++i) out_.append(*style_.indent);
  }

  text_builder& out_;
  const json_style& style_;
};

}  // namespace moraine::detail::jinja
