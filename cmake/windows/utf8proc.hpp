// The few functions of utf8proc that Moraine calls, over tables that are read from the Linux toolchain's utf8proc. So
// the programs of both systems know the same characters, and make the same tokens of them.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

namespace {

/// A character, what the table says of it, and then zeros. Tables are sorted.
using row = std::array<utf8proc_int32_t, 5>;

#include "utf8proc_tables.inc"

/// Null if no row starts so.
const row* row_of(std::span<const row> table, utf8proc_int32_t code, utf8proc_int32_t second = 0) {
  const auto found = std::ranges::lower_bound(table, row{code, second});
  return found != table.end() && (*found)[0] == code && (second == 0 || (*found)[1] == second) ? &*found : nullptr;
}

utf8proc_int32_t in_case(utf8proc_int32_t code, int column) {
  const row* found = row_of(cases, code);
  return found ? (*found)[column] : code;
}

}  // namespace

/// It has only the category and the combining class.
const utf8proc_property_t* utf8proc_get_property(utf8proc_int32_t code) {
  static constexpr auto properties = [] {
    std::array<utf8proc_property_t, std::size(kinds)> all{};
    for (std::size_t i = 0; i < all.size(); ++i) all[i].category = kinds[i][1], all[i].combining_class = kinds[i][2];
    return all;
  }();
  if (code < 0) return &properties.back();  // The last characters are unassigned too.
  return &properties[std::ranges::upper_bound(kinds, code, {}, [](const row& run) { return run[0]; }) - kinds - 1];
}

utf8proc_category_t utf8proc_category(utf8proc_int32_t code) {
  return static_cast<utf8proc_category_t>(utf8proc_get_property(code)->category);
}

const char* utf8proc_category_string(utf8proc_int32_t code) {
  static constexpr char names[][3] = {"Cn", "Lu", "Ll", "Lt", "Lm", "Lo", "Mn", "Mc", "Me", "Nd",
                                      "Nl", "No", "Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Sm",
                                      "Sc", "Sk", "So", "Zs", "Zl", "Zp", "Cc", "Cf", "Cs", "Co"};
  return names[utf8proc_category(code)];
}

utf8proc_int32_t utf8proc_tolower(utf8proc_int32_t code) { return in_case(code, 1); }
utf8proc_int32_t utf8proc_toupper(utf8proc_int32_t code) { return in_case(code, 2); }
utf8proc_int32_t utf8proc_totitle(utf8proc_int32_t code) { return in_case(code, 3); }

utf8proc_ssize_t utf8proc_encode_char(utf8proc_int32_t code, utf8proc_uint8_t* out) {
  if (code < 0 || code > 0x10FFFF) return 0;
  const int size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  for (int i = size - 1; i > 0; --i, code >>= 6) out[i] = 0x80 | (code & 0x3F);
  out[0] = size == 1 ? code : 0xFF00 >> size | code;
  return size;
}

/// Either folds the case or decomposes canonically.
utf8proc_ssize_t utf8proc_decompose_char(utf8proc_int32_t code, utf8proc_int32_t* out, utf8proc_ssize_t room,
                                         utf8proc_option_t options, int* /*last_boundclass*/) {
  const row itself{code, code};
  const row* found = (options & UTF8PROC_CASEFOLD) != 0 ? row_of(foldings, code) : row_of(decompositions, code);
  const row& parts = found ? *found : itself;
  const auto count = std::find(parts.begin() + 2, parts.end(), 0) - parts.begin() - 1;
  std::copy_n(parts.begin() + 1, std::min(count, room), out);
  return count;
}

/// Composes canonically. A character joins the last starter unless one between them has its class or a higher one.
utf8proc_ssize_t utf8proc_normalize_utf32(utf8proc_int32_t* codes, utf8proc_ssize_t count,
                                          utf8proc_option_t /*options*/) {
  utf8proc_ssize_t kept = 0;
  utf8proc_int32_t* starter = nullptr;
  int highest = -1;
  for (const utf8proc_int32_t code : std::span(codes, count)) {
    const int rank = utf8proc_get_property(code)->combining_class;
    if (const row* pair = starter && rank > highest && code != 0 ? row_of(pairs, *starter, code) : nullptr) {
      *starter = (*pair)[2];
      continue;
    }
    if (rank == 0) starter = &codes[kept];
    highest = rank == 0 ? -1 : std::max(highest, rank);
    codes[kept++] = code;
  }
  return kept;
}
