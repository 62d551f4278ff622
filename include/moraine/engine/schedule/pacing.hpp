// How time is shared between a long prompt and everyone else.
#pragma once

#include <algorithm>
#include <chrono>
#include <climits>

namespace moraine::detail {

using seconds = std::chrono::duration<double>;

struct pacing_limits {
  seconds turn{1};       ///< Of a prompt while answers run, and the time that a blocked job keeps its seat.
  seconds patience{15};  ///< A new request waits this long for a span that has just begun.
  seconds longest{60};   ///< Of any span.
  int first_span = 256;  ///< Tokens in a turn, until the speed is known.
};

class pacer {
 public:
  explicit pacer(pacing_limits limits) : limits_(limits) {}

  const pacing_limits& limits() const { return limits_; }

  /// The most tokens of a span while answers run. It goes by the best speed seen: a span also has a cost that its
  /// length does not change, and charging for that would shrink spans to nothing on a small card.
  int shared_span() const { return speed_ == 0 ? limits_.first_span : tokens_in(limits_.turn); }

  /// The same when none runs. Short spans say too little about the speed of long ones to limit those.
  int lone_span(bool interrupted) const {
    if (interrupted) return tokens_in(limits_.patience);
    return longest_seen_ < 4096 ? INT_MAX : tokens_in(limits_.longest);
  }

  /// Answers are owed as much time as prompts took. Short prompts go back to back, which fills steps sooner.
  void after_span(int tokens, double share_done, seconds took, bool prompt_goes_on) {
    if (took.count() > 0) speed_ = std::max(speed_, tokens * share_done / took.count());
    longest_seen_ = std::max(longest_seen_, tokens);
    owed_ += took;
    answers_due_ = prompt_goes_on || owed_ >= limits_.turn / 2;
  }

  void after_step(seconds took) {
    owed_ = std::max(owed_ - took, seconds{});
    answers_due_ &= owed_ > seconds{};
  }

  /// No answer is running.
  void forgive() { after_step(owed_); }

  bool answers_due() const { return answers_due_; }

 private:
  int tokens_in(seconds time) const { return static_cast<int>(std::clamp(speed_ * time.count(), 16.0, 1e9)); }

  pacing_limits limits_;
  double speed_ = 0;  ///< Tokens a second.
  int longest_seen_ = 0;
  seconds owed_{};
  bool answers_due_ = false;
};

}  // namespace moraine::detail
