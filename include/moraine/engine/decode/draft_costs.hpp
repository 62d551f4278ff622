// What steps and drafts have been measured to cost, and what may be spent on measuring them again.
#pragma once

#include <algorithm>
#include <array>

#include "moraine/core/mailbox.hpp"

namespace moraine::detail {

/// The mean of about the last 32 samples. After a pause it trusts them less.
struct recent_mean {
  double value = 0;
  int samples = 0;  ///< With those that its first value is worth.
  std::int64_t last_round = 0;

  void add(double sample, std::int64_t round) {
    samples = std::min(samples + 1, 32);
    value += (sample - value) * std::max(1.0 / samples, std::min(static_cast<double>(round - last_round) / 256, 0.25));
    last_round = round;
  }
};

/// A step's time is a factor for its size times a scale. The scale follows what changes all sizes alike, such as the
/// length of the context or the hit rate, so a size that is seldom used does not fall behind.
class draft_costs {
 public:
  std::int64_t round() const { return round_; }
  bool knows(int rows) const { return factors_[rows].samples >= 3; }
  std::int64_t last_used(int rows) const { return factors_[rows].last_round; }

  /// A size that has not been tried continues the smaller ones, in a hopeful way.
  double seconds_of_step(int rows) const {
    int first = 1, last = rows;
    while (last > 0 && factors_[last].samples == 0) --last;
    if (last == 0) return 0;
    while (factors_[first].samples == 0) ++first;
    const double slope = (factors_[last].value - factors_[first].value) / std::max(last - first, 1);
    return scale_ * (factors_[last].value + (rows - last) * std::max(slope, 0.1 * factors_[first].value));
  }

  double draft_seconds() const { return draft_.value; }

  void after_draft(double seconds) {
    draft_.add(std::min(seconds, draft_.samples > 0 ? 2 * draft_.value : scale_ / 4), round_);
  }

  void after_step(int rows, double seconds) {
    ++round_;
    // One stall must not put a size out of use.
    const double expected = seconds_of_step(rows);
    seconds = std::max(expected > 0 ? std::min(seconds, 2 * expected) : seconds, 1e-9);
    if (scale_ == 0) scale_ = seconds;
    factors_[rows].add(seconds / scale_, round_);
    scale_ += (seconds / factors_[rows].value - scale_) / 4;
    // One hundredth of the time, and more while little is known.
    allowance_ = std::min(allowance_ + seconds * std::max(0.01, 2.0 / static_cast<double>(round_ + 20)), 4 * seconds);
  }

  /// Whether so much time may be lost to a trial now.
  bool spend(double seconds) {
    if (seconds > allowance_) return false;
    allowance_ -= seconds;
    return true;
  }

 private:
  std::array<recent_mean, max_step_rows + 1> factors_{};
  recent_mean draft_;
  double scale_ = 0, allowance_ = 0;
  std::int64_t round_ = 0;
};

}  // namespace moraine::detail
