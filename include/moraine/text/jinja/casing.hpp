// Upper and lower case, with Unicode's full mappings, as in Python.
#pragma once

#include <utf8proc.h>

#include <array>
#include <string>
#include <string_view>

#include "moraine/text/jinja/strings.hpp"
#include "moraine/text/jinja/unicode.hpp"

namespace moraine::detail::jinja {

enum class letter_case { unchanged, lower, upper, title, folded };

inline std::u32string folded_case(char32_t code) {
  std::array<utf8proc_int32_t, 4> codes{};
  int state = 0;
  const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), codes.data(), codes.size(),
                                             UTF8PROC_CASEFOLD, &state);
  return {codes.begin(), codes.begin() + count};
}

/// utf8proc maps one character to one. Where the capital has several, as for ß and ﬁ, they follow from the folded form.
inline std::u32string capital_of(char32_t code, letter_case wanted) {
  constexpr char32_t iota_subscript = 0x345;
  const auto single = wanted == letter_case::upper ? utf8proc_toupper : utf8proc_totitle;
  const auto raise = [&](char32_t part) { return static_cast<char32_t>(single(static_cast<utf8proc_int32_t>(part))); };
  std::u32string parts = folded_case(code);
  if (parts.size() == 1) return {raise(code)};
  if (unicode().upper(code)) return {code};
  if (wanted == letter_case::upper) {
    for (char32_t& part : parts) part = raise(part);
    return parts;
  }
  if (!unicode().lower(code) || (raise(code) != code && code != U'ß')) return {raise(code)};
  char32_t& first = parts[code == U'ŉ' ? 1 : 0];
  first = raise(first);
  if (parts.back() == U'ι') parts.back() = iota_subscript;
  return parts;
}

/// A sigma that ends a word has its own small letter.
inline bool ends_word(std::string_view text, byte_range letter) {
  const auto ignorable = [](char32_t code, std::string_view) { return unicode().case_ignorable(code); };
  bool after_cased = false;
  skip_back_while(text.substr(0, letter.begin), [&](char32_t code, std::string_view bytes) {
    after_cased = !ignorable(code, bytes) && unicode().cased(code);
    return ignorable(code, bytes);
  });
  const std::size_t next = skip_while(text, letter.end, ignorable);
  return after_cased && (next == text.size() || !unicode().cased(first_character(text.substr(next)).code));
}

inline std::u32string in_case(letter_case wanted, char32_t code, std::string_view text, byte_range place) {
  if (wanted == letter_case::unchanged) return {code};
  if (wanted == letter_case::folded) return folded_case(code);
  if (wanted != letter_case::lower) return capital_of(code, wanted);
  if (code == U'İ') return folded_case(code);
  if (code == U'Σ' && ends_word(text, place)) return U"ς";
  return {static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)))};
}

/// Writes each character in the case that `choose(code)` gives, with the mark that it had.
template <class Choose>
value recase(const value& subject, budget& work, Choose choose) {
  const marked_text& text = subject.as_text();
  work.spend_lookups(text.size());
  text_builder out(work);
  for_each_character(text.text(), [&](char32_t code, byte_range place) {
    std::string bytes;
    for (const char32_t part : in_case(choose(code), code, text.text(), place)) append_character(bytes, part);
    out.append(bytes, !text.is_trusted(place));
  });
  return string_like(subject, out);
}

inline value to_case(letter_case wanted, const value& subject, budget& work) {
  return recase(subject, work, [&](char32_t) { return wanted; });
}

/// As `str.islower` and `str.isupper`: there are cased characters, and all are of the class.
inline bool is_all_in_case(const character_class& wanted, std::string_view text, budget& work) {
  work.spend_lookups(text.size());
  bool any = false;
  const std::size_t end = skip_while(text, 0, [&](char32_t code, std::string_view) {
    if (!unicode().cased(code)) return true;
    any = true;
    return wanted(code);
  });
  return any && end == text.size();
}

}  // namespace moraine::detail::jinja
