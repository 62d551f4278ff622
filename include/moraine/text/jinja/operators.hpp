// The arithmetic operators, on every kind of value.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/text/jinja/numbers.hpp"
#include "moraine/text/jinja/percent_format.hpp"

namespace moraine::detail::jinja {

inline value add_strings(const value& a, const value& b, budget& work) {
  const value& model = a.markup ? a : b;
  text_builder sum(work);
  sum.append(fit_for(model, a, work).as_text());
  sum.append(fit_for(model, b, work).as_text());
  return string_like(model, sum);
}

inline value repeat(const value& subject, std::int64_t times, budget& work) {
  if (subject.is(kind::string)) {
    text_builder copies(work);
    copies.append_copies(subject.as_text(), times);
    return string_like(subject, copies);
  }
  const std::vector<value>& items = subject.contents().items;
  const std::size_t count = items.empty() ? 0 : std::clamp<std::int64_t>(times, 0, gib);
  work.spend_steps(count * items.size());
  std::vector<value> copies;
  copies.reserve(count * items.size());
  for (std::size_t i = 0; i < count; ++i) copies.insert(copies.end(), items.begin(), items.end());
  return value::sequence(subject.type(), std::move(copies));
}

/// `symbol` is one of + - * / // % ** ~.
inline value arithmetic(std::string_view symbol, const value& a, const value& b, budget& work) {
  if (symbol == "~") {
    text_builder joined(work);
    write_text(joined, a);
    write_text(joined, b);
    return value::string(joined);
  }
  if (a.is_number() && b.is_number()) return number_arithmetic(symbol, a, b);
  const auto is_sequence = [](const value& x) { return x.is(kind::string) || x.is(kind::list) || x.is(kind::tuple); };
  if (symbol == "+" && a.type() == b.type() && is_sequence(a)) {
    if (a.is(kind::string)) return add_strings(a, b, work);
    const std::vector<value>& left = a.contents().items;
    const std::vector<value>& right = b.contents().items;
    work.spend_steps(left.size() + right.size());
    std::vector<value> items;
    items.reserve(left.size() + right.size());
    for (const auto* part : {&left, &right}) items.insert(items.end(), part->begin(), part->end());
    return value::sequence(a.type(), std::move(items));
  }
  if (symbol == "*" && is_sequence(a) && b.is_integral()) return repeat(a, b.as_integer(), work);
  if (symbol == "*" && a.is_integral() && is_sequence(b)) return repeat(b, a.as_integer(), work);
  if (symbol == "%" && a.is(kind::string)) return percent_formatter(a, b, work).run();
  if (symbol == "-" && (a.is(kind::view) || b.is(kind::view))) lack("subtracting views of dicts");
  fail("cannot apply ", symbol, " to ", a.type_name(), " and ", b.type_name());
}

inline value with_sign(std::string_view symbol, const value& number) {
  if (!number.is_number()) fail("cannot apply ", symbol, " to ", number.type_name());
  return number_arithmetic("*", value::integer(symbol == "-" ? -1 : 1), number);
}

}  // namespace moraine::detail::jinja
