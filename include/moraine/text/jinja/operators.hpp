// Arithmetic and comparisons, with Python's rules.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/text/jinja/access.hpp"
#include "moraine/text/jinja/printing.hpp"

namespace moraine::detail::jinja {

[[noreturn]] inline void fail_operands(std::string_view symbol, const value& a, const value& b) {
  fail("cannot apply ", symbol, " to ", a.type_name(), " and ", b.type_name());
}

inline std::int64_t integer_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  // A long double holds each 64-bit result exactly, so this finds every overflow.
  const long double wide = a;
  const long double exact = symbol == "+" ? wide + b : symbol == "-" ? wide - b : symbol == "*" ? wide * b : wide / b;
  if (exact < std::numeric_limits<std::int64_t>::min() || exact > std::numeric_limits<std::int64_t>::max()) {
    fail("integers over 63 bits are not supported in arithmetic");
  }
  if (symbol != "//" && symbol != "%") return static_cast<std::int64_t>(exact);
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return symbol == "//" ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
}

inline value number_arithmetic(std::string_view symbol, const value& a, const value& b) {
  const bool floors = symbol == "//" || symbol == "%";
  if ((floors || symbol == "/") && !is_true(b)) fail("division by zero");
  if (a.is_integral() && b.is_integral() && symbol != "/") {
    return value::integer(integer_arithmetic(symbol, a.as_integer(), b.as_integer()));
  }
  if (floors || a.is(kind::large_integer) || b.is(kind::large_integer)) {
    fail(symbol, " is not supported for ", a.type_name(), " and ", b.type_name());
  }
  const auto x = static_cast<double>(a.as_number());
  const auto y = static_cast<double>(b.as_number());
  return value::real(symbol == "+" ? x + y : symbol == "-" ? x - y : symbol == "*" ? x * y : x / y);
}

inline std::optional<std::string> html_escape(char32_t code) {
  switch (code) {
    case '&': return "&amp;";
    case '<': return "&lt;";
    case '>': return "&gt;";
    case '\'': return "&#39;";
    case '"': return "&#34;";
    default: return std::nullopt;
  }
}

inline value add_strings(const value& a, const value& b, budget& work) {
  const bool markup = a.markup || b.markup;
  text_builder sum(work);
  for (const value* part : {&a, &b}) {
    if (part->markup == markup) {
      sum.append(part->as_text());
    } else {
      append_escaped(sum, part->as_text(), html_escape);
    }
  }
  value result = value::string(sum);
  result.markup = markup;
  return result;
}

inline value repeat(const value& text, std::int64_t times, budget& work) {
  text_builder copies(work);
  for (std::int64_t i = 0; i < times && !text.as_text().empty(); ++i) copies.append(text.as_text());
  value result = value::string(copies);
  result.markup = text.markup;
  return result;
}

/// `symbol` is one of + - * / // % ~.
inline value arithmetic(std::string_view symbol, const value& a, const value& b, budget& work) {
  if (symbol == "~") {
    text_builder joined(work);
    write_text(joined, a);
    write_text(joined, b);
    return value::string(joined);
  }
  if (a.is_number() && b.is_number()) {
    value result = number_arithmetic(symbol, a, b);
    result.from_request = a.from_request || b.from_request;
    return result;
  }
  if (symbol == "+" && a.type() == b.type()) {
    if (a.is(kind::string)) return add_strings(a, b, work);
    if (a.is(kind::list) || a.is(kind::tuple)) {
      std::vector<value> items = items_of(a, work);
      for (value& item : items_of(b, work)) items.push_back(std::move(item));
      return value::sequence(a.type(), std::move(items));
    }
  }
  if (symbol == "*" && a.is(kind::string) && b.is_integral()) return repeat(a, b.as_integer(), work);
  if (symbol == "*" && a.is_integral() && b.is(kind::string)) return repeat(b, a.as_integer(), work);
  if (symbol == "*" && (a.is_indexable() || b.is_indexable())) fail("repeating a list with * is not supported");
  if (symbol == "%" && a.is(kind::string)) fail("formatting a string with % is not supported");
  fail_operands(symbol, a, b);
}

inline value with_sign(std::string_view symbol, const value& number, budget& work) {
  if (!number.is_number()) fail("cannot apply ", symbol, " to ", number.type_name());
  return arithmetic("*", value::integer(symbol == "-" ? -1 : 1), number, work);
}

inline bool contains(const value& whole, const value& part, budget& work) {
  if (whole.is(kind::dict)) return find_hashed(whole.contents(), part, work) != nullptr;
  if (whole.is(kind::string)) {
    work.spend_search(whole.as_text().size(), part.as_text().size());
    return whole.as_string().find(part.as_string()) != std::string::npos;
  }
  const std::vector<value> items = items_of(whole, work);
  return std::any_of(items.begin(), items.end(), [&](const value& item) { return equal(item, part, work); });
}

/// `symbol` is one of == != < <= > >=, `in` and `not in`.
inline bool compare(std::string_view symbol, const value& a, const value& b, budget& work) {
  if (symbol == "==" || symbol == "!=") return equal(a, b, work) == (symbol == "==");
  if (symbol == "in" || symbol == "not in") return contains(b, a, work) == (symbol == "in");

  std::partial_ordering order = std::partial_ordering::unordered;
  if (a.is_number() && b.is_number()) {
    order = a.as_number() <=> b.as_number();
  } else if (a.is(kind::string) && b.is(kind::string)) {
    work.spend_bytes(a.as_text().size());
    order = a.as_string() <=> b.as_string();  // UTF-8 sorts as its characters do.
  } else if (a.is_indexable() && a.type() == b.type()) {
    fail("ordering lists with ", symbol, " is not supported");
  } else {
    fail_operands(symbol, a, b);
  }
  return symbol == "<" ? order < 0 : symbol == "<=" ? order <= 0 : symbol == ">" ? order > 0 : order >= 0;
}

}  // namespace moraine::detail::jinja
