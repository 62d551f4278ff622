// The string methods that test each character, or change its case.
#pragma once

#include <string_view>
#include <utility>

#include "moraine/text/jinja/call.hpp"
#include "moraine/text/jinja/casing.hpp"
#include "moraine/text/jinja/printing.hpp"

namespace moraine::detail::jinja {

template <class Wanted>
value all_characters(const call& c, bool if_empty, Wanted wanted) {
  const std::string& text = c.self.as_string();
  c.work.spend_lookups(text.size());
  const std::size_t end = skip_while(text, 0, [&](char32_t code, std::string_view) { return wanted(code); });
  return value::boolean(text.empty() ? if_empty : end == text.size());
}

template <character_class character_classes::* Class>
value all_in_class(const call& c) {
  return all_characters(c, false, [](char32_t code) { return (unicode().*Class)(code); });
}

template <character_class character_classes::* Case>
value all_in_case(const call& c) {
  return value::boolean(is_all_in_case(unicode().*Case, c.self.as_string(), c.work));
}

inline value isidentifier_method(const call& c) {
  bool first = true;
  return all_characters(c, false, [&](char32_t code) {
    return std::exchange(first, false) ? unicode().name_start(code) : unicode().name_part(code);
  });
}

inline value istitle_method(const call& c) {
  bool any = false;
  bool in_word = false;
  const value sound = all_characters(c, false, [&](char32_t code) {
    const bool after_cased = std::exchange(in_word, unicode().cased(code));
    any = any || in_word;
    return !in_word || unicode().lower(code) == after_cased;
  });
  return value::boolean(any && is_true(sound));
}

template <letter_case Case>
value case_method(const call& c) {
  return to_case(Case, c.self, c.work);
}

inline value capitalize_method(const call& c) {
  letter_case next = letter_case::title;
  return recase(c.self, c.work, [&](char32_t) { return std::exchange(next, letter_case::lower); });
}

inline value title_method(const call& c) {
  bool in_word = false;
  return recase(c.self, c.work, [&](char32_t code) {
    return std::exchange(in_word, unicode().cased(code)) ? letter_case::lower : letter_case::title;
  });
}

inline value swapcase_method(const call& c) {
  using enum letter_case;
  return recase(c.self, c.work, [](char32_t code) {
    return unicode().upper(code) ? lower : unicode().lower(code) ? upper : unchanged;
  });
}

inline constexpr builtin letter_methods[] = {
    {"capitalize", capitalize_method},
    {"casefold", case_method<letter_case::folded>},
    {"isalnum", all_in_class<&character_classes::alphanumeric>},
    {"isalpha", all_in_class<&character_classes::letter>},
    {"isascii", [](const call& c) { return all_characters(c, true, [](char32_t code) { return code < 0x80; }); }},
    {"isdecimal", all_in_class<&character_classes::decimal>},
    {"isdigit", all_in_class<&character_classes::digit>},
    {"isidentifier", isidentifier_method},
    {"islower", all_in_case<&character_classes::lower>},
    {"isnumeric", all_in_class<&character_classes::numeric>},
    {"isprintable", [](const call& c) { return all_characters(c, true, is_printable); }},
    {"isspace", [](const call& c) { return all_characters(c, false, is_space); }},
    {"istitle", istitle_method},
    {"isupper", all_in_case<&character_classes::upper>},
    {"lower", case_method<letter_case::lower>},
    {"swapcase", swapcase_method},
    {"title", title_method},
    {"upper", case_method<letter_case::upper>},
};

}  // namespace moraine::detail::jinja
