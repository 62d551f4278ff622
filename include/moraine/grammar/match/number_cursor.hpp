// A JSON number as it is being written, and which numbers it may yet become.
#pragma once

#include <algorithm>
#include <string>

#include "moraine/grammar/schema/numbers.hpp"

namespace moraine::detail::grammar {

/// Any spelling will do, with one exception. Where only whole numbers are allowed, an exponent is not negative, and a
/// fraction is zeros or as in 1.5e3. Otherwise 250 would pass for the start of 250e-1, and 19.99 for that of 19.99e2.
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
    if (allowed.whole && (negative_exponent_ || (has_fraction_ && !scientific_))) return false;
    const bool may_grow = part_ < part::exponent_sign && (!allowed.whole || part_ <= part::whole || scientific_);
    if (digits_ == 0) {
      if (!may_grow || (allowed.whole && part_ != part::start)) return allowed.meets(0, 0);
      return has(allowed, 0, largest_decimal());
    }
    // From the largest scale down, which is the likeliest to hold a multiple.
    const int least = std::max(0, allowed.whole ? decimal_places - places_ : 0);
    const decimal top = negative_ ? -allowed.low : allowed.high;
    const decimal bottom = std::max(negative_ ? -allowed.high : allowed.low, allowed.step);
    if (top <= 0) return false;
    const int top_digits = std::min(decimal_digits, static_cast<int>(msb(top) * 0.30103) + 2);
    for (int scale = top_digits - count_; scale >= least; --scale) {
      if (!may_have_exponent(scale - decimal_places + places_)) continue;
      const decimal first = digits_ * power_of_ten(scale);
      const decimal last = may_grow ? first + power_of_ten(scale) - 1 : first;
      if (last < bottom) return false;
      if (has(allowed, first, last)) return true;
    }
    return false;
  }

  /// Whether it is in the shape as it stands. It must be one that it `may_become`.
  bool is(const number_shape& allowed) const {
    if (!complete()) return false;
    if (digits_ == 0) return allowed.meets(0, 0);
    const int scale = decimal_places - places_ + (negative_exponent_ ? -exponent_ : exponent_);
    if (scale < 0 || scale + count_ > decimal_digits) return false;
    const decimal size = digits_ * power_of_ten(scale);
    return has(allowed, size, size);
  }

  bool operator==(const number_cursor&) const = default;

 private:
  enum class part { start, whole, point, fraction, exponent_sign, exponent_start, exponent };
  static constexpr int max_exponent_digits = 3;

  bool enter(part next) {
    part_ = next;
    return true;
  }

  bool complete() const { return part_ == part::whole || part_ == part::fraction || part_ == part::exponent; }

  bool has(const number_shape& allowed, const decimal& first, const decimal& last) const {
    return negative_ ? allowed.meets(-last, -first) : allowed.meets(first, last);
  }

  bool push_digit(int digit) {
    if (part_ == part::whole && digits_ == 0) return false;
    digits_ = digits_ * 10 + digit;
    count_ += digits_ == 0 ? 0 : 1;
    if (part_ <= part::whole) {
      scientific_ = count_ == 1;
      return enter(part::whole);
    }
    has_fraction_ |= digit != 0;
    return (++places_ <= decimal_places || digit != 0) && enter(part::fraction);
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
  bool has_fraction_ = false;
  bool negative_exponent_ = false;
  int exponent_ = 0;
  int exponent_digits_ = 0;
};

}  // namespace moraine::detail::grammar
