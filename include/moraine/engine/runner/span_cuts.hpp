// Cuts a step into several spans, so that the processors work on one while the next one's n-gram rows are read.
#pragma once

#include <algorithm>
#include <cmath>

#include "moraine/engine/runner/runner.hpp"

namespace moraine::detail {

/// The time of a span whose rows are there. Its mixers take about half of the arithmetic, and only the experts' half
/// hides the uploads.
struct span_costs {
  static constexpr int unit = 1024;            ///< Cuts are multiples of this many tokens.
  static constexpr double start_tokens = 512;  ///< A span costs as much again for reading all weights, on an H200.

  double token_seconds;
  double upload_seconds;  ///< For all absent experts.

  double of(int tokens) const {
    const double half = (tokens + start_tokens) * token_seconds / 2;
    return half + std::max(half, upload_seconds);
  }

  /// Short spans need only some of the experts, and say little.
  void learn(int tokens, double seconds) {
    if (tokens < 4 * unit) return;
    token_seconds = std::clamp(2 * (seconds - upload_seconds), seconds / 4, seconds) / (tokens + start_tokens);
  }

  /// The first span of those with which `tokens` are done soonest. The rows of the first i + 1 units are there in
  /// `ready[i]` seconds.
  int first_span(int tokens, std::span<const double> ready) const {
    constexpr double margin = 1.02;  // A smaller gain is within the error of these figures.
    const int units = static_cast<int>(ready.size());
    std::vector<double> done(units + 1);
    std::vector<int> first(units + 1);
    for (int end = 1; end <= units; ++end) {
      const int length = std::min(tokens, end * unit);
      done[end] = ready[end - 1] + of(length);
      first[end] = length;
      for (int start = end - 1; start > 0; --start) {
        const double time = std::max(done[start], ready[end - 1]) + of(length - start * unit);
        if (time >= done[end]) continue;
        done[end] = time;
        first[end] = first[start];
      }
    }
    return done[units] * margin < ready.back() + of(tokens) ? first[units] : tokens;
  }
};

/// Does `run(piece, hooks)` for consecutive pieces of a segment, as one step would. `length(done)` chooses each.
template <class Length, class Run>
bool step_in_pieces(const segment& whole, const step_hooks& hooks, Length length, Run run) {
  const int all = static_cast<int>(whole.tokens.size());
  for (int done = 0, count = 0; done < all; done += count) {
    count = length(done);
    std::vector<save_point> saves;
    for (save_point each : whole.saves) {
      each.after -= done;
      if (each.after > 0 && each.after <= count) saves.push_back(each);
    }
    step_hooks own = hooks;
    if (hooks.logits) own.logits = [&](int, int index, logit_view logits) { hooks.logits(0, done + index, logits); };
    if (hooks.progress) own.progress = [&](double share) { hooks.progress((done + share * count) / all); };
    segment piece = whole;
    piece.tokens = whole.tokens.subspan(done, count);
    piece.logit_rows = std::clamp(whole.logit_rows - (all - done - count), 0, count);
    piece.saves = saves;
    if (!run(piece, own)) return false;
  }
  return true;
}

}  // namespace moraine::detail
