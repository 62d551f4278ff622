// The tests, filters, methods and functions of our Jinja subset. A name that is not in these tables is refused.
#pragma once

#include <array>
#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/text/jinja/call.hpp"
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

template <bool Same>
value is_equal(const call& c) {
  return value::boolean(equal(c.self, c.required(0), c.work) == Same);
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
    {"equalto", is_equal<true>, {"other"}},
    {"eq", is_equal<true>, {"other"}},
    {"ne", is_equal<false>, {"other"}},
    {"in", [](const call& c) { return value::boolean(contains(c.required(0), c.self, c.work)); }, {"seq"}},
};

inline collection& dict_contents(const call& c) {
  if (!c.self.is(kind::dict)) fail(c.name, " needs a dict but was given ", c.self.type_name());
  return c.self.contents();
}

inline std::vector<value> entries_of(const call& c) {
  const collection& dict = dict_contents(c);
  c.work.spend_steps(6 * dict.keys.size());  // The size of a pair.
  std::vector<value> pairs;
  pairs.reserve(dict.keys.size());
  for (std::size_t i = 0; i < dict.keys.size(); ++i) {
    pairs.push_back(value::sequence(kind::tuple, {dict.keys[i], dict.items[i]}));
  }
  return pairs;
}

inline value default_filter(const call& c) {
  const bool missing = c.self.is(kind::undefined) || (is_true(c.optional(1)) && !is_true(c.self));
  return missing ? c.optional(0, value::string(marked_text())) : c.self;
}

inline value items_filter(const call& c) {
  return value::sequence(kind::generator, c.self.is(kind::undefined) ? std::vector<value>() : entries_of(c));
}

inline value safe_filter(const call& c) {
  value text = to_string(c.self, c.work);
  text.markup = true;
  return text;
}

template <bool First>
value end_filter(const call& c) {
  if (!First && c.self.is(kind::generator)) fail("a generator has no last item");
  const std::vector<value> items = items_of(c.self, c.work);
  if (items.empty()) return {};
  return First ? items.front() : items.back();
}

inline value join_filter(const call& c) {
  const value separator = to_string(c.optional(0, value()), c.work);
  text_builder joined(c.work);
  bool first = true;
  for (const value& item : items_of(c.self, c.work)) {
    if (!std::exchange(first, false)) joined.append(separator.as_text());
    write_text(joined, item);
  }
  return value::string(joined);
}

inline value replace_filter(const call& c) {
  const value count = c.optional(2);
  return replace(to_string(c.self, c.work).as_text(), to_string(c.required(0), c.work).as_string(),
                 to_string(c.required(1), c.work).as_text(), count.is(kind::none) ? -1 : count.as_integer(), c.work);
}

/// Follows a path such as "function.name".
inline value follow(value subject, const value& path, budget& work) {
  for (const byte_range part : cut(path.as_string(), ".", -1, work)) {
    const value name = substring(path, part, work);
    if (subject.is(kind::undefined)) fail("an undefined value has no attribute ", quote(name.as_string()));
    if (name.as_string().find_first_not_of("0123456789") == std::string::npos) {
      fail("numbers in the attribute path ", quote(path.as_string()), " are not supported");
    }
    subject = subscript(subject, name, work);
  }
  return subject;
}

/// The arguments are an attribute (if `ByAttribute`), then optionally the name of a test and that test's own.
template <bool Keep, bool ByAttribute>
value select_filter(const call& c) {
  const std::vector<value>& given = c.given.positional;
  if (!c.given.named.empty()) fail("named arguments of ", c.name, " are not supported");
  if (ByAttribute && given.empty()) fail(c.name, " lacks the name of an attribute");
  const builtin* test = nullptr;
  arguments rest;
  if (const std::size_t position = ByAttribute ? 1 : 0; position < given.size()) {
    test = find_builtin(tests, given[position].as_string());
    if (!test) fail("the test ", quote(given[position].as_string()), " is not supported");
    rest.positional.assign(given.begin() + position + 1, given.end());
  }
  std::vector<value> kept;
  for (value& item : items_of(is_true(c.self) ? c.self : value(), c.work)) {
    const value subject = ByAttribute ? follow(item, given[0], c.work) : item;
    if (is_true(test ? (*test)(subject, rest, c.context) : subject) == Keep) kept.push_back(std::move(item));
  }
  return value::sequence(kind::generator, std::move(kept));
}

/// transformers replaces Jinja's own filter with `json.dumps`, which neither sorts keys nor escapes HTML.
inline value tojson_filter(const call& c) {
  json_style style;
  style.ensure_ascii = is_true(c.optional(0));
  style.sort_keys = is_true(c.optional(3));
  if (const value indent = c.optional(1); !indent.is(kind::none)) {
    const value space = value::string(marked_text::trusted(" "));
    style.indent =
        (indent.is(kind::string) ? repeat(indent, 1, c.work) : repeat(space, indent.as_integer(), c.work)).as_text();
  }
  style.item_separator = marked_text::trusted(style.indent ? "," : ", ");
  style.key_separator = marked_text::trusted(": ");
  if (const value separators = c.optional(2); !separators.is(kind::none)) {
    const std::vector<value> pair = items_of(separators, c.work);
    if (pair.size() != 2) fail("tojson needs two separators");
    c.work.spend_bytes(pair[0].as_text().size() + pair[1].as_text().size());
    style.item_separator = pair[0].as_text();
    style.key_separator = pair[1].as_text();
  }
  text_builder out(c.work);
  json_writer(out, style).write(c.self);
  return value::string(out);
}

inline constexpr builtin filters[] = {
    {"default", default_filter, {"default_value", "boolean"}},
    {"first", end_filter<true>},
    {"items", items_filter},
    {"join", join_filter, {"d"}},
    {"last", end_filter<false>},
    {"length", [](const call& c) { return value::integer(length_of(c.self, c.work)); }},
    {"list", [](const call& c) { return value::sequence(kind::list, items_of(c.self, c.work)); }},
    {"reject", select_filter<false, false>, {"*"}},
    {"rejectattr", select_filter<false, true>, {"*"}},
    {"replace", replace_filter, {"old", "new", "count"}},
    {"safe", safe_filter},
    {"select", select_filter<true, false>, {"*"}},
    {"selectattr", select_filter<true, true>, {"*"}},
    {"string", [](const call& c) { return to_string(c.self, c.work); }},
    {"tojson", tojson_filter, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim",
     [](const call& c) { return strip(to_string(c.self, c.work), c.optional(0), side::both, c.work); },
     {"chars"}},
};

template <side Side>
value strip_method(const call& c) {
  return strip(c.self, c.optional(0), Side, c.work);
}

template <side Side>
value affix_method(const call& c) {
  const std::string& text = c.self.as_string();
  const value& given = c.required(0);
  for (const value& affix : given.is(kind::tuple) ? items_of(given, c.work) : std::vector{given}) {
    c.work.spend_bytes(affix.as_text().size());
    if (Side == side::left ? text.starts_with(affix.as_string()) : text.ends_with(affix.as_string())) {
      return value::boolean(true);
    }
  }
  return value::boolean(false);
}

inline value split_method(const call& c) {
  return split(c.self, c.optional(0), c.optional(1, value::integer(-1)).as_integer(), c.work);
}

inline value replace_method(const call& c) {
  if (c.self.markup) fail("the method replace is not supported on the result of safe");
  return replace(c.self.as_text(), c.required(0).as_string(), c.required(1).as_text(),
                 c.optional(2, value::integer(-1)).as_integer(), c.work);
}

inline value get_method(const call& c) {
  const value* found = find_hashed(dict_contents(c), c.required(0), c.work);
  return found ? *found : c.optional(1);
}

template <std::vector<value> collection::* Part>
value view_method(const call& c) {
  const std::vector<value>& part = dict_contents(c).*Part;
  c.work.spend_steps(part.size());
  return value::sequence(kind::view, part);
}

inline constexpr builtin methods[] = {
    {"endswith", affix_method<side::right>, {"suffix"}},
    {"lstrip", strip_method<side::left>, {"chars"}},
    {"replace", replace_method, {"old", "new", "count"}},
    {"rstrip", strip_method<side::right>, {"chars"}},
    {"split", split_method, {"sep", "maxsplit"}},
    {"startswith", affix_method<side::left>, {"prefix"}},
    {"strip", strip_method<side::both>, {"chars"}},
    {"get", get_method, {"key", "default"}},
    {"items", [](const call& c) { return value::sequence(kind::view, entries_of(c)); }},
    {"keys", view_method<&collection::keys>},
    {"values", view_method<&collection::items>},
};

inline value namespace_function(const call& c) {
  if (!c.given.positional.empty()) fail("positional arguments of namespace are not supported");
  value space = c.context.make_namespace();
  for (const auto& [name, item] : c.given.named) {
    c.work.spend_steps(4);
    set_entry(space.contents(), value::string(marked_text::trusted(std::string(name))), item, c.work);
  }
  return space;
}

inline value range_function(const call& c) {
  constexpr std::size_t longest = 100'000;  // As in Jinja's sandbox.
  const std::int64_t start = c.bound[1] ? c.required(0).as_integer() : 0;
  const std::int64_t stop = c.required(c.bound[1] ? 1 : 0).as_integer();
  const std::int64_t step = c.optional(2, value::integer(1)).as_integer();
  if (step == 0) fail("a range's step cannot be zero");
  std::vector<value> numbers;
  for (std::int64_t i = start; step > 0 ? i < stop : i > stop; i = integer_arithmetic("+", i, step)) {
    if (numbers.size() == longest) fail("a range may hold at most ", longest, " numbers");
    c.work.spend_steps();
    numbers.push_back(value::integer(i));
  }
  return value::sequence(kind::range, std::move(numbers));
}

inline value raise_function(const call& c) {
  throw bad_request("messages", to_string(c.required(0), c.work).as_string());
}

inline value strftime_function(const call& c) {
  // The codes that C and Python treat alike. None of them makes more than 32 bytes.
  constexpr std::string_view codes = "aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyY%";
  const marked_text& format = c.required(0).as_text();
  const std::string_view text = format.text();
  const std::time_t now = c.context.now();
  std::tm local{};
  localtime_r(&now, &local);

  text_builder out(c.work);
  std::size_t copied = 0;
  for (std::size_t begin = text.find('%'); begin != text.npos; begin = text.find('%', copied)) {
    const std::string code(text.substr(begin, text.substr(begin).starts_with("%-") ? 3 : 2));
    if (code.size() < 2 || codes.find(code.back()) == codes.npos) {
      fail("the time format ", quote(code), " is not supported");
    }
    c.work.spend_steps(4);
    std::array<char, 64> field{};
    const std::size_t size = std::strftime(field.data(), field.size(), code.c_str(), &local);
    out.append(format, {copied, begin});
    copied = begin + code.size();
    out.append({field.data(), size}, !format.is_trusted({begin, copied}));
  }
  out.append(format, {copied, text.size()});
  return value::string(out);
}

inline constexpr builtin functions[] = {
    {"namespace", namespace_function, {"*"}},
    {"raise_exception", raise_function, {"message"}},
    {"range", range_function, {"start", "stop", "step"}},
    {"strftime_now", strftime_function, {"format"}},
};

}  // namespace moraine::detail::jinja
