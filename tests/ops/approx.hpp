// Double-precision arithmetic that carries a bound on what the same formula can lose in F32. A reference that is
// written in it yields each output's tolerance along with its value.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

namespace moraine::test {

/// Each operation is charged a whole unit in the last place, twice its rounding, so a kernel may order them otherwise.
inline constexpr double ulp = 0x1p-23;
/// The relative rounding of the formats with 11 and 8 significant bits.
inline constexpr double f16_rounding = 0x1p-11, bf16_rounding = 0x1p-8;
/// What a vector or GPU unit may flush to zero.
inline constexpr double underflow = 0x1p-120;

struct approx {
  double value, error;

  constexpr approx(double exact = 0, double bound = 0) : value(exact), error(bound) {}
};

using expectation = std::vector<approx>;

/// An output that must keep its poison, and one that a sampled reference left out, which must only be a number.
inline constexpr approx untouched{std::numeric_limits<double>::quiet_NaN()};
inline constexpr approx unchecked{0, std::numeric_limits<double>::max()};

inline approx rounded(double value, double error, int ulps = 1) {
  return {value, error + ulps * ulp * std::abs(value) + underflow};
}

inline approx operator+(approx a, approx b) { return rounded(a.value + b.value, a.error + b.error); }
inline approx operator-(approx a, approx b) { return rounded(a.value - b.value, a.error + b.error); }
inline approx operator*(approx a, approx b) {
  return rounded(a.value * b.value, std::abs(a.value) * b.error + std::abs(b.value) * a.error + a.error * b.error);
}

/// `function` is monotonic, and its F32 form is good to `ulps`.
template <class Function>
approx through(approx x, int ulps, Function function) {
  const double value = function(x.value), low = function(x.value - x.error), high = function(x.value + x.error);
  return rounded(value, std::max(std::abs(low - value), std::abs(high - value)), ulps);
}

/// Fast exponentials first multiply by log2(e), which rounds the argument once more.
inline approx as_exponent(approx x) { return rounded(x.value, x.error); }

inline approx exponential(approx x) {
  return through(as_exponent(x), 3, [](double v) { return std::exp(v); });
}
inline approx reciprocal(approx x) {
  return through(x, 2, [](double v) { return 1 / v; });
}
inline approx inverse_root(approx x) {
  return through(x, 2, [](double v) { return 1 / std::sqrt(v); });
}
inline approx sigmoid(approx x) {
  return through(as_exponent(x), 6, [](double v) { return 1 / (1 + std::exp(-v)); });
}
inline approx silu(approx x) { return x * sigmoid(x); }

/// Allows for the plain ln(1 + e^x), in which the sum rounds.
inline approx softplus(approx x) {
  const approx y = through(as_exponent(x), 6, [](double v) { return v > 30 ? v : std::log1p(std::exp(v)); });
  return {y.value, y.error + ulp};
}

/// What adding `terms` numbers in any order can lose, as a share of the sum of their magnitudes: the worst case, or six
/// deviations of Hoeffding's bound on independent roundings, whichever is less.
inline double summing(double terms) { return std::min(terms, 6 * std::sqrt(terms)) * ulp / 2; }

/// Tensor cores cut their accumulator towards zero after every 8 or 16 terms, so those losses do not average out.
inline double summing_on_tensor_cores(double terms) { return summing(terms) + terms / 8 * ulp; }

class sum {
 public:
  void operator+=(approx term) {
    total_.value += term.value;
    total_.error += term.error;
    magnitude_ += std::abs(term.value);
    ++terms_;
  }

  approx total() const { return {total_.value, total_.error + summing(terms_) * magnitude_}; }

 private:
  approx total_;
  double magnitude_ = 0;
  int terms_ = 0;
};

inline approx sum_of_squares(std::span<const approx> x) {
  sum squares;
  for (const approx each : x) squares += each * each;
  return squares.total();
}

inline approx inverse_rms(std::span<const approx> x, float epsilon) {
  return inverse_root(sum_of_squares(x) * reciprocal(static_cast<double>(x.size())) + epsilon);
}

/// N(x) * gain
inline expectation normalized(expectation x, const float* gain, float epsilon) {
  const approx factor = inverse_rms(x, epsilon);
  for (approx& each : x) each = each * factor * *gain++;
  return x;
}

inline expectation exactly(const float* values, std::size_t count) { return {values, values + count}; }

}  // namespace moraine::test
