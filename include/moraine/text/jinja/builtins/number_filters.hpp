// The filters that give a number.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "moraine/text/jinja/call.hpp"
#include "moraine/text/jinja/numbers.hpp"
#include "moraine/text/jinja/printing.hpp"

namespace moraine::detail::jinja {

/// Python's `float(subject)`, or nothing where Jinja falls back on a default.
inline std::optional<double> real_of(const call& c) {
  if (c.self.is(kind::undefined)) fail(c.name, " was given an undefined value");
  if (c.self.is_number()) return c.self.as_real();
  if (!c.self.is(kind::string)) return std::nullopt;
  c.work.spend_steps(4 + c.self.as_text().size());
  return parse_real(c.self.as_string());
}

inline value float_filter(const call& c) {
  const std::optional<double> number = real_of(c);
  return number ? value::real(*number).derived_from(c.self) : c.optional(0, value::real(0));
}

inline value int_filter(const call& c) {
  const std::optional<double> real = real_of(c);
  if (c.self.is(kind::string)) {
    if (auto whole = parse_integer(c.self.as_string(), c.integer(1, 10))) return std::move(*whole).derived_from(c.self);
  }
  if (!real || std::isnan(*real) || (std::isinf(*real) && c.self.is(kind::string)))
    return c.optional(0, value::integer(0));
  return whole_number(std::trunc(c.self.is_number() ? c.self.as_number() : *real)).derived_from(c.self);
}

inline value abs_filter(const call& c) {
  const long double size = std::abs(c.self.as_number());
  return (c.self.is(kind::real) ? value::real(static_cast<double>(size)) : whole_number(size)).derived_from(c.self);
}

inline value round_filter(const call& c) {
  const std::string_view method = c.bound[1] ? std::string_view(c.required(1).as_string()) : "common";
  const value decimals = c.optional(0, value::integer(0));
  if (method == "common") {
    if (decimals.is(kind::none)) return whole_number(std::nearbyint(c.self.as_number())).derived_from(c.self);
    return round_number(c.self, decimals.as_integer(), c.work).derived_from(c.self);
  }
  if (method != "ceil" && method != "floor") fail("round has no method ", quote(method));
  const value scale = number_arithmetic("**", value::integer(10), decimals);
  const long double scaled = number_arithmetic("*", c.self, scale).as_number();
  const value whole = whole_number(method == "ceil" ? std::ceil(scaled) : std::floor(scaled));
  return number_arithmetic("/", whole, scale).derived_from(c.self);
}

inline value filesizeformat_filter(const call& c) {
  const std::optional<double> bytes = real_of(c);
  if (!bytes) fail("filesizeformat was given no number");
  const bool binary = c.flag(0);
  const double base = binary ? 1024 : 1000;
  std::string text;
  if (*bytes < base) {
    text = number_repr(whole_number(std::trunc(*bytes))) + (*bytes == 1 ? " Byte" : " Bytes");
  } else {
    const std::string_view prefixes = binary ? "KMGTPEZY" : "kMGTPEZY";
    std::size_t i = 0;
    double next_unit = base * base;
    for (; i + 1 < prefixes.size() && *bytes >= next_unit; ++i) next_unit *= base;
    text = message(real_digits(base * *bytes / next_unit, std::chars_format::fixed, 1), ' ', prefixes[i],
                   binary ? "iB" : "B");
  }
  text_builder out(c.work);
  out.append(text, c.self.is_tainted());
  return value::string(out);
}

inline constexpr builtin number_filters[] = {
    {"abs", abs_filter},
    {"filesizeformat", filesizeformat_filter, {"binary"}},
    {"float", float_filter, {"default"}},
    {"int", int_filter, {"default", "base"}},
    {"round", round_filter, {"precision", "method"}},
};

}  // namespace moraine::detail::jinja
