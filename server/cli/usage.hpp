// Mistakes on the command line.
#pragma once

#include <algorithm>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/core/error.hpp"
#include "options/values.hpp"

namespace moraine::server {

/// Ends the program with status 2.
class usage_error : public error {
 public:
  using error::error;
  usage_error(std::string_view flag, std::string_view reason) : error(detail::message(flag, ": ", reason)) {}
};

template <class T>
T value_of(std::string_view flag, const std::string& text, value_kind<T> kind) {
  auto value = kind.parse(text);
  if (!value) throw usage_error(flag, detail::message("expected ", kind.expected, ", not '", text, "'"));
  return *std::move(value);
}

/// The fewest letters to add, drop or change.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t changed = diagonal + (letter != to[i - 1]);
      diagonal = row[i];
      row[i] = std::min({changed, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

/// Names the first of the nearest `known` words, if that is near. What follows a `=` may be a key, and is not shown.
inline usage_error unknown_argument(std::string_view word, const std::vector<std::string>& known) {
  word = word.substr(0, std::min<std::size_t>(word.find('='), 100));
  const auto distance = [&](const std::string& name) {
    return word.size() > 4 && name.starts_with(word) ? std::min<std::size_t>(edit_distance(word, name), 2)
                                                     : edit_distance(word, name);
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  const bool close = nearest != known.end() && distance(*nearest) <= std::min<std::size_t>(word.size() * 2 / 5, 2);
  return usage_error(detail::message("unknown argument '", word, "'", close ? "; did you mean " + *nearest + '?' : ""));
}

}  // namespace moraine::server
