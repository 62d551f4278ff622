// A runner that computes nothing: a test says what follows each sequence.
#pragma once

#include <functional>
#include <limits>
#include <map>
#include <stdexcept>
#include <vector>

#include "moraine/engine/runner.hpp"

namespace moraine::test {

/// Belongs to the engine's thread while a job runs.
struct script {
  static constexpr token not_a_number = -1;

  /// The likeliest token after these, or `not_a_number`.
  std::function<token(std::span<const token> seen)> next = [](auto seen) { return seen.back() + 1; };
  /// Runs at the start of each step, and may wait or throw.
  std::function<void(const detail::step_hooks&)> before_step = [](const auto&) {};

  std::vector<int> steps;  ///< The tokens in each.
  int opened = 0;
  int closed = 0;
};

/// Throws `logic_error` at a caller that breaks the rules of `runner`.
class scripted_runner final : public detail::runner {
 public:
  scripted_runner(script& lines, plan chosen) : script_(lines), plan_(std::move(chosen)) {}

  int open() override {
    require(std::ssize(sequences_) < plan_.sequences, "too many sequences");
    sequences_[script_.opened];
    return script_.opened++;
  }

  void close(int sequence) override {
    require(sequences_.erase(sequence) == 1, "not open");
    ++script_.closed;
  }

  /// Tells the moment at which it was asked.
  std::vector<int> expert_ranking() const override { return script_.steps; }

  bool step(std::span<const detail::segment> segments, const detail::step_hooks& hooks) override {
    const detail::segment& only = segments.front();
    const int count = static_cast<int>(only.tokens.size());
    sequence& state = sequences_.at(only.sequence);
    require(!state.abandoned, "a step after an abandoned one");
    require(count > 0 && count <= plan_.span && only.logit_rows <= count, "a bad segment");
    require(std::ssize(state.seen) + count <= plan_.context, "past the context");

    state.abandoned = true;
    script_.steps.push_back(count);
    script_.before_step(hooks);
    if (hooks.cancelled && hooks.cancelled()) return false;
    for (int i = 0; i < count; ++i) {
      state.seen.push_back(only.tokens[i]);
      if (i >= count - only.logit_rows) hooks.logits(0, i, logits_for(script_.next(state.seen)));
    }
    state.abandoned = false;
    return true;
  }

 private:
  struct sequence {
    std::vector<token> seen;
    bool abandoned = false;
  };

  static void require(bool kept, const char* rule) {
    if (!kept) throw std::logic_error(rule);
  }

  std::vector<float> logits_for(token likeliest) const {
    std::vector<float> logits(plan_.vocabulary);
    if (likeliest == script::not_a_number) {
      logits.back() = std::numeric_limits<float>::quiet_NaN();
    } else {
      logits.at(likeliest) = 10;
    }
    return logits;
  }

  script& script_;
  plan plan_;
  std::map<int, sequence> sequences_;
};

}  // namespace moraine::test
