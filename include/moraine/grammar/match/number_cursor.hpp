// A JSON number as it is being written, and which numbers it may yet become.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "moraine/grammar/schema/numbers.hpp"

namespace moraine::detail::grammar {

/// An exponent could save almost any digits: under a maximum of 100, 250 might be the start of 250e-1. A model that
/// meant 250 would then be unable to stop. So digits must be on their way to an allowed number without an exponent,
/// unless they are in scientific notation and out of bounds. For the same reason, a whole number has no negative
/// exponent. Within bounds, 4.5 would pass for the start of the integer 4.5e1.
class number_cursor {
 public:
  /// False if no number goes on so.
  bool push(char byte) {
    const bool digit = byte >= '0' && byte <= '9';
    if (part_ >= part::exponent_sign) return push_exponent(byte, digit);
    if (digit) return push_digit(byte - '0');
    if (byte == '-' && part_ == part::start && !negative_) return negative_ = true;
    if (byte == '.' && part_ == part::whole) return enter(part::point);
    return (byte == 'e' || byte == 'E') && complete() && enter(part::exponent_sign);
  }

  bool may_become(const number_shape& allowed) const {
    if (part_ == part::start) return has(allowed, 0, largest_decimal());
    if (allowed.whole && negative_exponent_) return false;
    const int least = allowed.whole ? decimal_places - places_ : 0;
    if (part_ >= part::exponent_sign)
      return digits_ == 0 ? allowed.meets(0, 0) : reaches(allowed, digits_, least, false);
    if (needs_no_exponent(allowed)) return true;
    if (!scientific_ || is_within_bounds(allowed)) return false;
    if (count_ > usual_digits && reaches(allowed, digits_ / 10, least + 1, false)) return false;
    return reaches(allowed, digits_, least, true);
  }

  /// Digits that only an exponent can still save, an exponent that changes them more than it must, or a fraction or
  /// an exponent that can only be zeros. It must be a shape that it `may_become`.
  int detour(const number_shape& allowed) const {
    if (part_ == part::start) return 0;
    if (part_ >= part::exponent_sign) return exponent_may_matter(allowed) && has_least_exponent(allowed) ? 0 : 1;
    if (!needs_no_exponent(allowed)) return count_;
    return part_ == part::whole || has(allowed, least_size() + 1, greatest_size()) ? 0 : 1 + places_;
  }

  /// Whether it is in the shape as it stands. It must be one that it `may_become`.
  bool is(const number_shape& allowed) const {
    if (!complete()) return false;
    if (digits_ == 0) return allowed.meets(0, 0);
    return fits_with(allowed, negative_exponent_ ? -exponent_ : exponent_);
  }

  bool operator==(const number_cursor&) const = default;

 private:
  enum class part { start, whole, point, fraction, exponent_sign, exponent_start, exponent };
  static constexpr int max_exponent_digits = 3;
  static constexpr int usual_digits = 20;  // After so many, a number that needs an exponent gets it as soon as it can.

  bool enter(part next) {
    part_ = next;
    return true;
  }

  bool complete() const { return part_ == part::whole || part_ == part::fraction || part_ == part::exponent; }

  bool has(const number_shape& allowed, const decimal& first, const decimal& last) const {
    return negative_ ? allowed.meets(-last, -first) : allowed.meets(first, last);
  }

  bool fits_with(const number_shape& allowed, int exponent) const {
    const int scale = decimal_places - places_ + exponent;
    if (scale < 0 || scale + count_ > decimal_digits) return false;
    const decimal size = digits_ * power_of_ten(scale);
    return has(allowed, size, size);
  }

  /// Whether some allowed number but zero is at least ten times as large as the digits, or as small.
  bool exponent_may_matter(const number_shape& allowed) const {
    const decimal size = least_size();
    return (size >= 10 && has(allowed, 1, size / 10)) ||
           (size > 0 && size <= largest_decimal() / 10 && has(allowed, size * 10, largest_decimal()));
  }

  /// Also if the digits need none, since the exponent is then the model's own idea.
  bool has_least_exponent(const number_shape& allowed) const {
    if (exponent_digits_ == 0 || fits_with(allowed, 0)) return true;
    int least = 1;
    while (least < decimal_digits && !fits_with(allowed, negative_exponent_ ? -least : least)) ++least;
    const std::string written = std::to_string(exponent_);
    return std::ssize(written) == exponent_digits_ && std::to_string(least).starts_with(written);
  }

  // What more digits after the point can make of it.
  decimal least_size() const { return digits_ * power_of_ten(decimal_places - places_); }
  decimal greatest_size() const { return (digits_ + 1) * power_of_ten(decimal_places - places_) - 1; }

  bool is_within_bounds(const number_shape& allowed) const {
    return negative_ ? -least_size() >= allowed.low && -greatest_size() <= allowed.high
                     : least_size() <= allowed.high && greatest_size() >= allowed.low;
  }

  bool needs_no_exponent(const number_shape& allowed) const {
    return (part_ == part::whole && digits_ != 0 && reaches(allowed, digits_, decimal_places, true)) ||
           has(allowed, least_size(), greatest_size());
  }

  /// Whether `digits` times 10^scale is allowed for some scale from `least` on. `may_grow`: more digits may follow.
  bool reaches(const number_shape& allowed, const decimal& digits, int least, bool may_grow) const {
    const decimal top = negative_ ? -allowed.low : allowed.high;
    const decimal bottom = std::max(negative_ ? -allowed.high : allowed.low, allowed.step);
    if (top < digits) return false;
    // From the largest scale down, which is the likeliest to hold a multiple.
    const int largest = static_cast<int>(static_cast<double>(msb(top) - msb(digits) + 1) * std::log10(2));
    for (int scale = largest; scale >= least; --scale) {
      if (!may_have_exponent(scale - decimal_places + places_)) continue;
      const decimal first = digits * power_of_ten(scale);
      const decimal last = may_grow ? first + power_of_ten(scale) - 1 : first;
      if (last < bottom) return false;
      if (has(allowed, first, last)) return true;
    }
    return false;
  }

  bool push_digit(int digit) {
    if (part_ == part::whole && digits_ == 0) return false;
    digits_ = digits_ * 10 + digit;
    count_ += digits_ == 0 ? 0 : 1;
    if (part_ <= part::whole) {
      scientific_ = count_ == 1;
      return enter(part::whole);
    }
    return ++places_ <= decimal_places && enter(part::fraction);
  }

  bool push_exponent(char byte, bool digit) {
    if (part_ == part::exponent_sign && (byte == '+' || byte == '-')) {
      negative_exponent_ = byte == '-';
      return enter(part::exponent_start);
    }
    if (!digit || ++exponent_digits_ > max_exponent_digits) return false;
    exponent_ = exponent_ * 10 + byte - '0';
    return enter(part::exponent);
  }

  bool may_have_exponent(int exponent) const {
    if (part_ <= part::exponent_sign) return true;
    const int size = negative_exponent_ ? -exponent : exponent;
    for (int digits = exponent_digits_, span = 1; digits <= max_exponent_digits; ++digits, span *= 10) {
      if (size >= 0 && size / span == exponent_) return true;
    }
    return false;
  }

  part part_ = part::start;
  bool negative_ = false;
  decimal digits_ = 0;  // Without the point.
  int count_ = 0;       // Of those, from the first that is not zero.
  int places_ = 0;
  bool scientific_ = false;  // One digit stands before the point, and it is not zero.
  bool negative_exponent_ = false;
  int exponent_ = 0;
  int exponent_digits_ = 0;
};

}  // namespace moraine::detail::grammar
