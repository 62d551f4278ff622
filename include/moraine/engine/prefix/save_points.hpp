// Where in a prompt the recurrent state is saved.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <span>
#include <vector>

namespace moraine::detail {

enum class save_reason {
  spare,   ///< Some later prompt may part from this one near there.
  turn,    ///< The conversation's next prompt is likely to go on from there.
  resume,  ///< A job that is not done will.
};

/// What an assistant's turn opens with, at most.
inline constexpr int few_tokens = 16;

struct planned_save {
  int length;
  save_reason reason = save_reason::spare;
};

struct prompt_outline {
  int cached;  ///< Where reading starts.
  int known;   ///< Where it parts from every earlier prompt.
  int last;    ///< The most tokens that the same prompt could take from the cache.
  std::span<const int> boundaries;
};

/// The last boundary that lies at most `reach` before a place, or else the place itself.
inline int at_boundary(std::span<const int> boundaries, int place, int reach) {
  const auto after = std::ranges::upper_bound(boundaries, place);
  return after != boundaries.begin() && place - after[-1] <= reach ? after[-1] : place;
}

/// The most useful first. Each one copies a state, so a prompt shorter than `least` tokens, which is soon read again,
/// has none.
inline std::vector<planned_save> plan_saves(const prompt_outline& prompt, int least) {
  constexpr std::size_t most_saves = 10;
  using enum save_reason;
  std::vector<planned_save> saves;
  const auto add = [&](int length, int apart, save_reason reason = spare) {
    const auto near = [&](const planned_save& other) { return std::abs(other.length - length) < apart; };
    if (length >= least && length - prompt.cached >= apart && length <= prompt.last && saves.size() < most_saves &&
        std::ranges::none_of(saves, near)) {
      saves.push_back({length, reason});
    }
  };
  const auto marks =
      prompt.boundaries.first(std::ranges::upper_bound(prompt.boundaries, prompt.last) - prompt.boundaries.begin());

  // The last boundaries come just before the assistant's turn, whose opening the next prompt may spell otherwise.
  const auto closing = std::ranges::lower_bound(marks, prompt.last - few_tokens);
  add(closing == marks.end() ? prompt.last : marks.back(), 1, turn);
  if (closing != marks.end()) add(*closing, 1, turn);
  if (!marks.empty()) add(marks.back(), 1, turn);

  add(at_boundary(marks, prompt.known, least + few_tokens), least);
  if (!marks.empty()) add(marks.front(), least);                  // After the tools and the system text.
  if (marks.size() > 1) add(marks[marks.size() - 2], 2 * least);  // Before the last message.

  // A history changes mostly near its end, and reading again costs at most twice what changed.
  const int nearest = std::max(4 * least, 64);
  for (int back = nearest; back < prompt.last; back *= 2)
    add(at_boundary(marks, prompt.last - back, back / 4), nearest / 2);
  return saves;
}

}  // namespace moraine::detail
