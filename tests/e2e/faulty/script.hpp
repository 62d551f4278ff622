// Makes a model write what a test tells it to.
#pragma once

#include <chrono>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

#include "moraine/engine/runner/runner.hpp"

namespace moraine {

/// Each answer takes the first line out of the file `answers` in the folder: token ids, among which -N is a pause of
/// N milliseconds. Past that line's end the model is on its own. The tokens that it reads are added to the file `read`.
/// A prompt with only one token that is not cached looks like a step of an answer, and takes no line.
class script {
 public:
  explicit script(std::filesystem::path folder) : folder_(std::move(folder)) {}

  bool step(detail::runner& real, std::span<const detail::segment> segments, const detail::step_hooks& hooks) {
    for (const detail::segment& each : segments) {
      if (continues(each)) continue;
      std::ofstream read(folder_ / "read", std::ios::app);
      std::ranges::copy(each.tokens, std::ostream_iterator<token>(read, " "));
    }
    detail::step_hooks steered = hooks;
    steered.logits = [&](int segment, int index, std::span<const float> logits) {
      std::vector<float> changed(logits.begin(), logits.end());
      steer(segments[segment], changed);
      if (hooks.logits) hooks.logits(segment, index, changed);
    };
    return real.step(segments, steered);
  }

 private:
  /// An answer's first element is the token that was given last.
  bool continues(const detail::segment& next) {
    const std::deque<token>& answer = answers_[next.sequence];
    return next.tokens.size() == 1 && answer.size() > 1 && answer.front() == next.tokens.front();
  }

  void steer(const detail::segment& last, std::vector<float>& logits) {
    std::deque<token>& answer = answers_[last.sequence];
    if (continues(last)) {
      answer.pop_front();
    } else {
      answer = last.tokens.size() > 1 ? take_line() : std::deque<token>();
    }
    for (; !answer.empty() && answer.front() < 0; answer.pop_front()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(-answer.front()));
    }
    if (!answer.empty()) logits.at(answer.front()) += 1000;
  }

  std::deque<token> take_line() const {
    std::ifstream file(folder_ / "answers");
    std::string line;
    if (!std::getline(file, line)) return {};
    const std::string rest(std::istreambuf_iterator<char>(file), {});
    std::ofstream(folder_ / "answers") << rest;
    std::istringstream numbers(line);
    return {std::istream_iterator<token>(numbers), {}};
  }

  std::filesystem::path folder_;
  std::map<int, std::deque<token>> answers_;  ///< By sequence.
};

}  // namespace moraine
