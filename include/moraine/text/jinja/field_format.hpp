// Writes one field of a format. `%` and `str.format` spell their options differently, and share this.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "moraine/text/jinja/numbers.hpp"
#include "moraine/text/jinja/printing.hpp"

namespace moraine::detail::jinja {

struct field_style {
  marked_text fill = marked_text::trusted(" ");
  char align = 0;  // One of < > ^, or = for padding after the sign. By default, strings go left and numbers right.
  char sign = '-';
  bool unsigned_zero = false;
  bool alternate = false;
  char grouping = 0;
  std::int64_t width = 0;
  std::int64_t precision = -1;  // For an integer, the least number of digits.
  char type = 0;
  bool from_request = false;  // Marks the digits, whoever supplied the number.
};

inline bool is_one_of(char letter, std::string_view letters) { return letters.find(letter) != letters.npos; }

/// Takes the digits at the start of `text`. Gives `fallback` if there are none.
inline std::int64_t take_count(std::string_view& text, std::int64_t fallback) {
  if (text.empty() || text[0] < '0' || text[0] > '9') return fallback;
  std::int32_t count = 0;
  const auto [stop, status] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (status != std::errc()) fail("a number in a format is too large");
  text.remove_prefix(stop - text.data());
  return count;
}

/// Takes the first letter of `text` if it is one of `letters`. Otherwise gives 0.
inline char take_letter(std::string_view& text, std::string_view letters) {
  if (text.empty() || !is_one_of(text[0], letters)) return 0;
  const char letter = text[0];
  text.remove_prefix(1);
  return letter;
}

inline void write_string_field(text_builder& out, const marked_text& text, const field_style& style) {
  const std::size_t end = style.precision < 0 ? text.size() : skip_characters(text.text(), 0, style.precision);
  append_padded(out, text.slice({0, end}), style.fill, style.align ? style.align : '<', style.width);
}

inline marked_text character_of(const value& number, bool from_request) {
  const std::int64_t code = number.as_integer();
  if (code < 0 || code > 0x10FFFF) fail("no character has the code ", code);
  if (code >= 0xD800 && code < 0xE000) lack("a surrogate in a string");
  std::string bytes;
  append_character(bytes, static_cast<char32_t>(code));
  return from_request || number.from_request ? marked_text::untrusted(bytes) : marked_text::trusted(bytes);
}

/// The types g and none choose between f and e. Without a type, a whole number keeps its ".0".
inline std::string general_digits(double size, const field_style& style) {
  const std::int64_t precision = style.precision < 0 ? 6 : std::max<std::int64_t>(style.precision, 1);
  std::string digits = real_digits(size, std::chars_format::scientific, precision - 1);
  const int exponent = std::stoi(digits.substr(digits.find('e') + 1));
  const bool plain = exponent >= -4 && exponent < precision - (style.type == 0);
  if (plain) digits = real_digits(size, std::chars_format::fixed, precision - 1 - exponent);
  if (!style.alternate && digits.find('.') != digits.npos) {
    const std::size_t end = std::min(digits.find('e'), digits.size());
    const std::size_t last = digits.find_last_not_of('0', end - 1);
    const std::size_t kept = digits[last] == '.' ? last : last + 1;
    digits.erase(kept, end - kept);
  }
  return style.type == 0 && plain && digits.find('.') == digits.npos ? digits + ".0" : digits;
}

inline std::string unsigned_real(double size, const field_style& style) {
  if (style.type == '%') size *= 100;
  if (!std::isfinite(size)) return std::isnan(size) ? "nan" : "inf";
  const std::int64_t precision = style.precision < 0 ? 6 : style.precision;
  std::string digits = is_one_of(style.type, "fF%")  ? real_digits(size, std::chars_format::fixed, precision)
                       : is_one_of(style.type, "eE") ? real_digits(size, std::chars_format::scientific, precision)
                       : style.type == 0 && style.precision < 0 ? float_repr(size)
                                                                : general_digits(size, style);
  if (style.alternate && digits.find('.') == digits.npos) digits.insert(std::min(digits.find('e'), digits.size()), ".");
  return digits;
}

/// Puts zeros before the digits until they are `least` wide, with the separator between groups of `group`.
inline std::string grouped(std::string_view digits, char separator, std::size_t group, std::int64_t least) {
  std::string reversed;
  for (std::size_t i = 0; i < digits.size() || std::ssize(reversed) < least; ++i) {
    if (separator && i > 0 && i % group == 0) reversed += separator;
    reversed += i < digits.size() ? digits[digits.size() - 1 - i] : '0';
  }
  return {reversed.rbegin(), reversed.rend()};
}

inline void write_number_field(text_builder& out, const value& number, const field_style& style) {
  out.work().spend_steps(16 + std::max<std::int64_t>(style.precision, 0));
  const bool integer = is_one_of(style.type, "bdoxX");
  const int base = style.type == 'b' ? 2 : style.type == 'o' ? 8 : is_one_of(style.type, "xX") ? 16 : 10;
  std::string digits;
  if (integer) {
    if (number.is(kind::real)) fail("a float cannot be formatted as ", style.type);
    std::array<char, 64> buffer{};
    const auto size = static_cast<std::uint64_t>(std::abs(number.as_number()));
    digits.assign(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), size, base).ptr);
    digits = grouped(digits, 0, 1, style.precision);
  } else {
    digits = unsigned_real(std::abs(number.as_real()), style) + (style.type == '%' ? "%" : "");
  }
  const std::size_t solid = digits.find_first_not_of("0.");
  const bool zero = solid == digits.npos || is_one_of(digits[solid], "e%");
  const bool negative =
      std::signbit(number.as_number()) && !digits.starts_with("nan") && !(style.unsigned_zero && zero);
  std::string prefix = negative ? "-" : style.sign == '-' ? "" : std::string{style.sign};
  if (style.alternate && base != 10) prefix += {'0', style.type};

  const std::size_t whole = integer ? digits.size() : std::min(digits.find_first_not_of("0123456789"), digits.size());
  if (style.grouping && whole > 0) {
    const bool zeros = style.align == '=' && style.fill.text() == "0";
    const std::int64_t least = zeros ? style.width - std::ssize(prefix) - std::ssize(digits) + std::int64_t(whole) : 0;
    out.work().spend_steps(std::max<std::int64_t>(least, 0));
    digits.replace(0, whole, grouped(digits.substr(0, whole), style.grouping, base == 10 ? 3 : 4, least));
  }
  if (is_one_of(style.type, "XEFG")) {
    for (char& letter : digits)
      letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  }

  const bool marked = style.from_request || number.from_request;
  const bool after_sign = style.align == '=';
  if (after_sign) out.append(prefix, marked);
  marked_text text;
  text.append(after_sign ? digits : prefix + digits, marked);
  append_padded(out, text, style.fill, style.align && !after_sign ? style.align : '>',
                style.width - (after_sign ? std::ssize(prefix) : 0));
}

}  // namespace moraine::detail::jinja
