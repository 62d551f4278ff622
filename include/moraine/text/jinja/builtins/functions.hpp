// The global functions: Jinja's own, and those that transformers and llama.cpp add.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <ctime>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/os/process.hpp"
#include "moraine/text/jinja/builtins/collection_methods.hpp"
#include "moraine/text/jinja/printing.hpp"

namespace moraine::detail::jinja {

inline value dict_function(const call& c) {
  collection entries;
  set_entries(entries, c.given, c.work);
  return dict_of(std::move(entries));
}

inline value namespace_function(const call& c) {
  value space = c.context.make_namespace();
  set_entries(space.contents(), c.given, c.work);
  return space;
}

inline value range_function(const call& c) {
  constexpr std::size_t longest = 100'000;  // As in Jinja's sandbox.
  const std::int64_t start = c.bound[1] ? c.required(0).as_integer() : 0;
  const std::int64_t stop = c.required(c.bound[1] ? 1 : 0).as_integer();
  const std::int64_t step = c.integer(2, 1);
  if (step == 0) fail("a range's step cannot be zero");
  const bool marked = std::ranges::any_of(c.given.positional, &value::is_tainted);
  std::vector<value> numbers;
  long double next = start;  // It cannot overflow.
  while (step > 0 ? next < stop : next > stop) {
    if (numbers.size() == longest) exceed("a range may hold at most ", longest, " numbers");
    c.work.spend_steps();
    numbers.emplace_back(value::integer(static_cast<std::int64_t>(next))).from_request = marked;
    next += step;
  }
  value range = value::sequence(kind::range, std::move(numbers));
  range.from_request = marked;
  range.contents().label = "range(" + std::to_string(start) + ", " + std::to_string(stop) +
                           (step == 1 ? "" : ", " + std::to_string(step)) + ")";
  return range;
}

inline value joiner_function(const call& c) {
  return c.context.make_function(
      [separator = c.optional(0, value::trusted(", ")), used = false](const arguments&) mutable {
        return std::exchange(used, true) ? separator : value::trusted("");
      });
}

/// A namespace with `current`, `pos` and `items`, and the functions `next` and `reset`.
inline value cycler_function(const call& c) {
  if (c.given.positional.empty()) fail("cycler was given nothing");
  value space = c.context.make_namespace();
  const value items = value::tuple(c.given.positional);
  const auto set = [space, &work = c.work](std::string_view name, value item) {
    set_entry(space.contents(), value::trusted(name), std::move(item), work);
  };
  const auto position = std::make_shared<std::size_t>();
  const auto move_to = [=](std::size_t next) {
    *position = next % items.contents().items.size();
    set("pos", value::integer(static_cast<std::int64_t>(*position)));
    set("current", items.contents().items[*position]);
    return value::none();
  };
  move_to(0);
  set("items", items);
  set("reset", c.context.make_function([=](const arguments&) { return move_to(0); }));
  set("next", c.context.make_function([=](const arguments&) {
    value current = items.contents().items[*position];
    move_to(*position + 1);
    return current;
  }));
  return space;
}

inline value raise_function(const call& c) {
  throw bad_request("messages", to_string(c.required(0), c.work).as_string());
}

/// As `datetime.now().strftime`, whose time has no zone. Ours has no fraction of a second either.
inline value format_time(const marked_text& format, environment& context) {
  const std::string_view text = format.text();
  const std::time_t now = context.now();

  text_builder out(context.work);
  std::size_t copied = 0;
  for (std::size_t begin = text.find('%'); begin != text.npos; begin = text.find('%', copied)) {
    const std::size_t letter = std::min(text.find_first_not_of("-_0^#", begin + 1), text.size());
    const std::string code(text.substr(begin, letter + 1 - begin));
    // None of these makes more than 32 bytes.
    constexpr std::string_view letters = "aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyY%";
    const bool pythons_own = code == "%z" || code == "%Z" || code == "%f";
    if (!pythons_own && (letter == text.size() || letters.find(code.back()) == letters.npos)) {
      lack("the time format ", quote(code));
    }
    context.work.spend_steps(16 + code.size());
    const std::string field = pythons_own ? "" : os::local_time_field(now, code);
    out.append(format, {copied, begin});
    copied = letter + 1;
    out.append(code == "%f" ? "000000" : field, !format.is_trusted({begin, copied}));
  }
  out.append(format, {copied, text.size()});
  return value::string(out);
}

inline value tojson_function(const call& c) {
  if (c.given.positional.empty()) fail("tojson lacks argument 1");
  return apply_filter("tojson", c.given.positional[0], c.given.after(1, c.work), c.context);
}

inline constexpr builtin functions[] = {
    {"cycler", cycler_function, {"*"}},
    {"dict", dict_function, {"*"}},
    {"joiner", joiner_function, {"sep"}},
    {"namespace", namespace_function, {"*"}},
    {"raise_exception", raise_function, {"message"}},
    {"range", range_function, {"start", "stop", "step"}},
    {"strftime_now", [](const call& c) { return format_time(c.required(0).as_text(), c.context); }, {"format"}},
    {"tojson", tojson_function, {"*"}},
};

}  // namespace moraine::detail::jinja
