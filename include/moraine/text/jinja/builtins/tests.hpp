// What may follow `is`.
#pragma once

#include "moraine/text/jinja/call.hpp"
#include "moraine/text/jinja/casing.hpp"
#include "moraine/text/jinja/operators.hpp"

namespace moraine::detail::jinja {

template <kind... Kinds>
value has_kind(const call& c) {
  return value::boolean((c.self.is(Kinds) || ...));
}

template <bool Truth>
value is_exactly(const call& c) {
  return value::boolean(c.self.is(kind::boolean) && is_true(c.self) == Truth);
}

inline value is_iterable(const call& c) {
  return value::boolean(c.self.has_items() || is_true(has_kind<kind::undefined, kind::string, kind::loop>(c)));
}

template <char... Symbol>
value compares(const call& c) {
  constexpr char symbol[]{Symbol..., 0};
  return value::boolean(compare(symbol, c.self, c.required(0), c.work));
}

inline value leaves_remainder(const call& c, const value& divisor, std::int64_t remainder) {
  return value::boolean(equal(arithmetic("%", c.self, divisor, c.work), value::integer(remainder), c.work));
}

inline value is_same_object(const call& c) {
  const value& other = c.required(0);
  if (c.self.type() != other.type() || other.is(kind::undefined)) return value::boolean(false);
  return value::boolean(other.is_number() ? equal(c.self, other, c.work) : c.self.same_object(other));
}

template <character_class character_classes::* Case>
value is_in_case(const call& c) {
  return value::boolean(is_all_in_case(unicode().*Case, to_string(c.self, c.work).as_string(), c.work));
}

template <const builtin* (*Find)(std::string_view)>
value names_builtin(const call& c) {
  require_hashable(c.self, c.work);
  return value::boolean(c.self.is(kind::string) && Find(c.self.as_string()) != nullptr);
}

inline constexpr builtin tests[] = {
    {"defined", [](const call& c) { return value::boolean(!c.self.is(kind::undefined)); }},
    {"undefined", has_kind<kind::undefined>},
    {"none", has_kind<kind::none>},
    {"boolean", has_kind<kind::boolean>},
    {"true", is_exactly<true>},
    {"false", is_exactly<false>},
    {"integer", has_kind<kind::integer, kind::large_integer>},
    {"float", has_kind<kind::real>},
    {"number", [](const call& c) { return value::boolean(c.self.is_number()); }},
    {"string", has_kind<kind::string>},
    {"mapping", has_kind<kind::dict>},
    {"iterable", is_iterable},
    {"sequence", has_kind<kind::undefined, kind::string, kind::list, kind::tuple, kind::range, kind::dict>},
    {"callable", has_kind<kind::undefined, kind::function, kind::loop>},
    {"escaped", [](const call& c) { return value::boolean(c.self.markup); }},
    {"lower", is_in_case<&character_classes::lower>},
    {"upper", is_in_case<&character_classes::upper>},
    {"odd", [](const call& c) { return leaves_remainder(c, value::integer(2), 1); }},
    {"even", [](const call& c) { return leaves_remainder(c, value::integer(2), 0); }},
    {"divisibleby", [](const call& c) { return leaves_remainder(c, c.required(0), 0); }, {"num"}},
    {"filter", names_builtin<find_filter>},
    {"test", names_builtin<find_test>},
    {"sameas", is_same_object, {"other"}},
    {"in", compares<'i', 'n'>, {"seq"}},
    {"==", compares<'=', '='>, {"other"}},
    {"eq", compares<'=', '='>, {"other"}},
    {"equalto", compares<'=', '='>, {"other"}},
    {"!=", compares<'!', '='>, {"other"}},
    {"ne", compares<'!', '='>, {"other"}},
    {"<", compares<'<'>, {"other"}},
    {"lt", compares<'<'>, {"other"}},
    {"lessthan", compares<'<'>, {"other"}},
    {"<=", compares<'<', '='>, {"other"}},
    {"le", compares<'<', '='>, {"other"}},
    {">", compares<'>'>, {"other"}},
    {"gt", compares<'>'>, {"other"}},
    {"greaterthan", compares<'>'>, {"other"}},
    {">=", compares<'>', '='>, {"other"}},
    {"ge", compares<'>', '='>, {"other"}},
};

}  // namespace moraine::detail::jinja
