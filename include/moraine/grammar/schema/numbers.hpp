// Sets of numbers, in exact decimal arithmetic.
#pragma once

#include <algorithm>
#include <array>
#include <boost/json/value.hpp>
#include <boost/multiprecision/cpp_int.hpp>
#include <charconv>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

namespace moraine::detail::grammar {

/// A count of units of 10^-`decimal_places`. That holds the shortest spelling of every double.
using decimal = boost::multiprecision::number<boost::multiprecision::cpp_int_backend<>, boost::multiprecision::et_off>;

inline constexpr int decimal_places = 345;
inline constexpr int decimal_digits = decimal_places + 309;  ///< Of the largest double.

inline const decimal& power_of_ten(int exponent) {
  static const auto powers = [] {
    std::vector<decimal> all{1};
    while (all.size() <= decimal_digits) all.push_back(all.back() * 10);
    return all;
  }();
  return powers[exponent];
}

inline const decimal& decimal_one() { return power_of_ten(decimal_places); }

/// A double stands for its shortest spelling, which is what its author wrote. An infinity is the largest double.
inline decimal to_decimal(const boost::json::value& number) {
  if (number.is_int64()) return number.get_int64() * decimal_one();
  if (number.is_uint64()) return number.get_uint64() * decimal_one();
  std::array<char, 32> text{};
  const double size = std::fmin(std::abs(number.get_double()), std::numeric_limits<double>::max());
  const char* end = std::to_chars(text.begin(), text.end(), size, std::chars_format::scientific).ptr;
  const char* at = text.data();
  std::int64_t digits = 0;
  int count = 0;
  for (; *at != 'e'; ++at) {
    if (*at == '.') continue;
    digits = digits * 10 + *at - '0';
    ++count;
  }
  int exponent = 0;
  std::from_chars(at + (at[1] == '+' ? 2 : 1), end, exponent);
  return (number.get_double() < 0 ? -digits : digits) * power_of_ten(decimal_places + exponent - count + 1);
}

/// The nearest number beyond an exclusive bound, upwards or downwards. Readers round fractions to doubles, so for them
/// it is the next double, or the next whole number if that is nearer.
inline decimal beyond(const decimal& bound, int direction, bool whole) {
  if (whole) return bound + direction;
  const std::string text = bound.str() + "e-" + std::to_string(decimal_places);
  double rounded = 0;
  std::from_chars(text.data(), text.data() + text.size(), rounded);
  decimal gap = (to_decimal(rounded) - bound) * direction;
  if (gap <= 0) gap = (to_decimal(std::nextafter(rounded, direction * HUGE_VAL)) - bound) * direction;
  return bound + direction * std::clamp(gap, decimal(1), decimal_one());
}

inline const decimal& largest_decimal() {
  static const decimal largest = to_decimal(std::numeric_limits<double>::max());
  return largest;
}

/// The multiples of `step` from `low` to `high`, but for those of any in `avoided`.
struct number_shape {
  decimal low = -largest_decimal();
  decimal high = largest_decimal();
  decimal step = 1;
  std::vector<decimal> avoided{};
  bool whole = false;  ///< `step` is.

  void divide_by(const decimal& divisor) {
    step = step == 1 || step == divisor ? divisor : lcm(step, divisor);
    if (step > largest_decimal()) {  // Only zero is left.
      low = std::max(low, decimal(0));
      high = std::min(high, decimal(0));
      step = decimal_one();
    }
    whole = step % decimal_one() == 0;
  }

  /// Whether it has a number from `first` to `last`.
  bool meets(const decimal& first, const decimal& last) const {
    if (first > high || last < low || low > high) return false;
    const decimal& end = std::min(last, high);
    decimal found = std::max(first, low);
    if (step != 1) {
      const decimal rest = found % step;  // With the sign of `found`.
      found += rest > 0 ? step - rest : -rest;
    }
    const auto is_avoided = [&](const decimal& number) {
      return std::ranges::any_of(avoided, [&](const decimal& each) { return number % each == 0; });
    };
    if (is_avoided(step)) return false;
    while (found <= end && is_avoided(found)) found += step;
    return found <= end;
  }
};

}  // namespace moraine::detail::grammar
