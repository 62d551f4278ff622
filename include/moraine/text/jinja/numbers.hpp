// Python's numbers: arithmetic, rounding, and reading them from text.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "moraine/text/jinja/strings.hpp"

namespace moraine::detail::jinja {

/// A long double holds each 64-bit integer exactly, so this finds every overflow.
inline value whole_number(long double exact) {
  if (std::isnan(exact) || std::isinf(exact)) fail("infinity and NaN are no integers");
  if (exact < -0x1p63L || exact >= 0x1p64L) lack("an integer over 64 bits");
  if (exact >= 0x1p63L) return value::large_integer(static_cast<std::uint64_t>(exact));
  return value::integer(static_cast<std::int64_t>(exact));
}

inline value integer_power(std::int64_t base, std::int64_t exponent) {
  if (base >= -1 && base <= 1 && exponent > 2) exponent = 2 - exponent % 2;
  value result = value::integer(1);
  while (exponent-- > 0) result = whole_number(result.as_number() * base);
  return result;
}

inline value integer_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  const long double wide = a;
  if (symbol == "**") return integer_power(a, b);
  if (symbol == "+") return whole_number(wide + b);
  if (symbol == "-") return whole_number(wide - b);
  if (symbol == "*") return whole_number(wide * b);
  if (b == -1) return whole_number(symbol == "%" ? 0 : -wide);  // The least integer's quotient would trap.
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return value::integer(symbol == "//" ? a / b - rounded_up : a % b + (rounded_up ? b : 0));
}

inline double real_arithmetic(std::string_view symbol, double a, double b) {
  if (symbol == "**") {
    if (a == 0 && b < 0) fail("division by zero");
    if (a < 0 && b != std::floor(b)) lack("a complex number");
    const double power = std::pow(a, b);
    if (std::isinf(power) && std::isfinite(a) && std::isfinite(b)) fail("a power is too large");
    return power;
  }
  if (symbol != "//" && symbol != "%")
    return symbol == "+" ? a + b : symbol == "-" ? a - b : symbol == "*" ? a * b : a / b;
  // The remainder takes the divisor's sign, and the quotient agrees with it.
  const double rest = std::fmod(a, b);
  const bool wraps = rest != 0 && (rest < 0) != (b < 0);
  if (symbol == "%") return rest == 0 ? std::copysign(0.0, b) : wraps ? rest + b : rest;
  const double quotient = (a - rest) / b - wraps;
  return quotient == 0 ? std::copysign(0.0, a / b) : std::round(quotient);
}

/// `symbol` is one of + - * / // % **.
inline value number_arithmetic(std::string_view symbol, const value& a, const value& b) {
  if ((symbol == "/" || symbol == "//" || symbol == "%") && !is_true(b)) fail("division by zero");
  const bool whole = !a.is(kind::real) && !b.is(kind::real) && symbol != "/" && (symbol != "**" || b.as_number() >= 0);
  value result = whole ? integer_arithmetic(symbol, a.as_integer(), b.as_integer())
                       : value::real(real_arithmetic(symbol, a.as_real(), b.as_real()));
  return std::move(result).derived_from(a).derived_from(b);
}

/// The digits of a finite number, correctly rounded, as printf's %f or %e writes them.
inline std::string real_digits(double number, std::chars_format format, std::int64_t precision) {
  constexpr std::int64_t most = 1100;  // No double has more decimals.
  if (precision > most) lack("a precision over ", most);
  std::array<char, most + 320> digits{};
  const auto written =
      std::to_chars(digits.data(), digits.data() + digits.size(), number, format, static_cast<int>(precision));
  return {digits.data(), written.ptr};
}

/// Python's `round`: to the nearest multiple of 10^-decimals, and to the even one of two.
inline value round_number(const value& number, std::int64_t decimals, budget& work) {
  const bool real = number.is(kind::real);
  if (decimals < 0) {
    const long double unit = std::pow(10.0L, static_cast<long double>(-std::max<std::int64_t>(decimals, -400)));
    const long double rounded = std::nearbyint(number.as_number() / unit) * unit;
    return real ? value::real(static_cast<double>(rounded)) : whole_number(rounded);
  }
  if (!real) return whole_number(number.as_number());
  if (!std::isfinite(number.as_real()) || decimals > 400) return number;
  work.spend_steps(8 + decimals);
  const std::string digits = real_digits(number.as_real(), std::chars_format::fixed, decimals);
  double rounded = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), rounded);
  return value::real(rounded);
}

/// A numeral as `from_chars` takes it: in ASCII and lower case, and without its sign, padding and underscores.
struct numeral {
  bool negative = false;
  std::string text;

  /// Nothing if a sign or an underscore is out of place.
  static std::optional<numeral> read(std::string_view text, int base) {
    text = text.substr(0, skip_back_while(text, spaces));
    text.remove_prefix(skip_while(text, 0, spaces));
    numeral made{.negative = text.starts_with('-'), .text = {}};
    if (made.negative || text.starts_with('+')) text.remove_prefix(1);
    for_each_character(text, [&](char32_t code, byte_range) { made.text += ascii_of(code); });
    const std::string& plain = made.text;
    const auto is_digit = [&](char letter) {
      return (letter >= '0' && letter <= '9') || (base != 10 && letter >= 'a' && letter <= 'z');
    };
    for (std::size_t at = plain.find('_'); at != plain.npos; at = plain.find('_', at + 1)) {
      if (at == 0 || !is_digit(plain[at - 1]) || !is_digit(plain[at + 1])) return std::nullopt;
    }
    if (plain.starts_with('-')) return std::nullopt;
    std::erase(made.text, '_');
    return made;
  }

 private:
  static char ascii_of(char32_t code) {
    if (code < 0x80) return static_cast<char>(code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code);
    int run = 0;  // Each script's digits stand in a row, from zero.
    while (utf8proc_category(static_cast<utf8proc_int32_t>(code) - run) == UTF8PROC_CATEGORY_ND) ++run;
    return run == 0 ? '?' : static_cast<char>('0' + (run - 1) % 10);
  }
};

/// `int(text, base)`, or nothing where that raises an error.
inline std::optional<value> parse_integer(std::string_view text, std::int64_t base) {
  if (base != 0 && (base < 2 || base > 36)) return std::nullopt;
  const std::optional<numeral> read = numeral::read(text, static_cast<int>(base));
  if (!read) return std::nullopt;
  std::string_view digits = read->text;
  const int named = digits.starts_with("0x") ? 16 : digits.starts_with("0o") ? 8 : digits.starts_with("0b") ? 2 : 0;
  if (named != 0 && (base == 0 || base == named)) {
    base = named;
    digits.remove_prefix(2);
  }
  std::uint64_t size = 0;
  const int radix = base == 0 ? 10 : static_cast<int>(base);
  const auto [stop, status] = std::from_chars(digits.data(), digits.data() + digits.size(), size, radix);
  if (std::cmp_not_equal(stop - digits.data(), digits.size()) || digits.empty()) return std::nullopt;
  if (status != std::errc()) lack("an integer over 64 bits");
  return whole_number((read->negative ? -1.0L : 1.0L) * size);
}

/// `float(text)`, or nothing where that raises an error.
inline std::optional<double> parse_real(std::string_view text) {
  const std::optional<numeral> read = numeral::read(text, 10);
  if (!read || read->text.empty() || read->text.ends_with(')')) return std::nullopt;  // C also reads "nan(1)".
  const std::string& digits = read->text;
  double size = 0;
  const auto [stop, status] = std::from_chars(digits.data(), digits.data() + digits.size(), size);
  if (stop != digits.data() + digits.size()) return std::nullopt;
  if (status != std::errc()) {
    const bool tiny = digits.find("e-") != digits.npos || (digits.find('e') == digits.npos && digits[0] <= '0');
    size = tiny ? 0 : std::numeric_limits<double>::infinity();
  }
  return read->negative ? -size : size;
}

}  // namespace moraine::detail::jinja
