// Chooses each step's drafts: from the draft head or by lookup, and as many as give the most tokens a second.
#pragma once

#include <boost/container/static_vector.hpp>
#include <chrono>

#include "moraine/core/error.hpp"
#include "moraine/engine/decode/draft_costs.hpp"
#include "moraine/engine/decode/prompt_lookup.hpp"
#include "moraine/engine/decode/sampler.hpp"
#include "moraine/engine/runner/runner.hpp"

namespace moraine::detail {

template <class T>
using per_row = boost::container::static_vector<T, max_step_rows>;

/// One answer in one step.
struct draft_round {
  struct guess {
    token id;
    recent_mean* chance;  ///< That guesses of its kind are right, if those before them are.
  };

  int sequence;
  std::span<const token> text;  ///< The sequence has read all but the last.
  prompt_lookup* lookup;
  per_row<guess> looked_up{}, from_head{};
  per_row<token> drafts{};  ///< Those that go into the step.
};

/// `Clock` measures the draft head's steps.
template <class Clock = std::chrono::steady_clock>
class drafter {
 public:
  /// `fixed` is as `draft_support::fixed`.
  drafter(runner& model, int fixed) : model_(model), support_(model.drafting()), fixed_(fixed) {}

  /// The most drafts of a step with so many answers.
  int room(int answers) const { return std::max(support_.step_rows - answers, 0); }

  /// Gives each answer at most `most` drafts. Throws only if the runner is lost.
  void propose(std::span<draft_round> answers, int most) {
    const int count = static_cast<int>(answers.size());
    if (most == 0 || !(fixed_ > 0 || costs_.knows(count))) return;
    for (draft_round& each : answers) look_up(each, most);
    const int deepest = support_.head ? std::min(most, room(count) / count) : 0;

    choice chosen = best(answers, 0, deepest);
    const int rows = fixed_ > 0 ? std::min(support_.step_rows, count * (1 + fixed_)) : trial(answers, chosen, deepest);
    if (rows > 0) {
      const bool needs_head = chosen.depth > 0 || fixed_ > 0 || fill(answers, 0, rows).rows < rows;
      chosen.depth = needs_head ? std::min(ceil_div(rows - count, count), deepest) : 0;
    }
    if (chosen.depth > 0) run_head(answers, rows > 0 ? chosen.depth : deepest, rows == 0);

    const int depth = static_cast<int>(answers[0].from_head.size());
    chosen = rows > 0 ? fill(answers, depth, rows) : best(answers, depth, depth);
    for (int i = 0; i < count; ++i) {
      const auto& source = uses_head(answers[i], depth) ? answers[i].from_head : answers[i].looked_up;
      for (int k = 0; k < chosen.drafts[i]; ++k) answers[i].drafts.push_back(source[k].id);
    }
  }

  /// `drawn` are the tokens that the step added to the answer. They judge guesses that stayed out of it too.
  void learn(const draft_round& answer, std::span<const token> drawn) {
    for (const auto* source : {&answer.looked_up, &answer.from_head}) {
      for (std::size_t k = 0; k < std::min(source->size(), drawn.size()); ++k) {
        const bool right = (*source)[k].id == drawn[k];
        (*source)[k].chance->add(right ? 1 : 0, costs_.round());
        if (source == &answer.from_head) head_chance_.add(right ? 1 : 0, costs_.round());
        if (!right) break;
      }
    }
  }

  void after_step(int rows, double seconds) { costs_.after_step(rows, seconds); }

 private:
  /// Drafts must gain this much, which covers noise and the replay that runs after the step has been timed.
  static constexpr double margin = 1.03;

  struct choice {
    int depth = 0, rows = 0;  ///< Passes of the head, and rows of the step.
    double tokens = 0, seconds = 0;
    std::array<int, max_step_rows> drafts{};

    double speed() const { return tokens / seconds; }
  };

  void look_up(draft_round& answer, int most) {
    const auto [next, length] = answer.lookup->find(answer.text);
    const int period = static_cast<int>(answer.text.size()) - next;  // A match that overlaps the end is a loop.
    for (int k = 0; k < most && length > 0; ++k) {
      const int matched = length + k, kind = matched < 4    ? 0
                                             : matched < 6  ? 1
                                             : matched < 12 ? 2
                                             : matched < 32 ? 3
                                                            : 4;
      answer.looked_up.push_back({answer.text[next + k % period], &lookup_chances_[kind]});
    }
  }

  /// That an answer's first k + 1 guesses are all right. Steps of the head that are yet to run count as average.
  double chance(const draft_round& answer, bool head, int k) const {
    const auto& source = head ? answer.from_head : answer.looked_up;
    double all = 1;
    for (int i = 0; i <= k; ++i)
      all *= i < std::ssize(source) ? source[i].chance->value : head ? head_chance_.value : 0;
    return all;
  }

  bool uses_head(const draft_round& answer, int depth) const {
    double lead = 0;
    for (int k = 0; k < depth; ++k) lead += chance(answer, true, k) - chance(answer, false, k);
    return depth > 0 && (lead >= 0 || fixed_ > 0);
  }

  /// The likeliest guesses that fit so many rows, after `depth` steps of the head.
  choice fill(std::span<const draft_round> answers, int depth, int rows) const {
    const int count = static_cast<int>(answers.size());
    choice c{depth, count, static_cast<double>(count)};
    per_row<bool> head;
    for (const draft_round& each : answers) head.push_back(uses_head(each, depth));
    for (; c.rows < rows; ++c.rows) {
      int pick = -1;
      double likeliest = -1;
      for (int i = 0; i < count; ++i) {
        if (c.drafts[i] == (head[i] ? depth : std::ssize(answers[i].looked_up))) continue;
        const double own = chance(answers[i], head[i], c.drafts[i]);
        if (own > likeliest) pick = i, likeliest = own;
      }
      if (pick < 0) break;
      ++c.drafts[pick];
      c.tokens += likeliest;
    }
    c.seconds = (costs_.seconds_of_step(c.rows) + depth * costs_.draft_seconds()) * (c.rows > count ? margin : 1);
    return c;
  }

  choice best(std::span<const draft_round> answers, int least_depth, int most_depth) const {
    const int count = static_cast<int>(answers.size());
    choice fastest = fill(answers, least_depth, count);
    for (int depth = least_depth; depth <= most_depth; ++depth) {
      for (int rows = count + 1; rows <= support_.step_rows; ++rows) {
        const choice other = fill(answers, depth, rows);
        if (other.rows < rows) break;
        if (other.speed() > fastest.speed()) fastest = other;
      }
    }
    return fastest;
  }

  /// The rows of a step to try in place of the best, or 0: of the sizes up to the next larger, that unused longest.
  int trial(std::span<const draft_round> answers, const choice& fastest, int deepest) {
    const int count = static_cast<int>(answers.size());
    int rows = 0;
    for (int other = count; other <= std::min(fastest.rows + 1, support_.step_rows); ++other) {
      if (other != fastest.rows && (rows == 0 || costs_.last_used(other) < costs_.last_used(rows))) rows = other;
    }
    if (rows == 0) return 0;
    choice tried = fill(answers, 0, rows);
    if (fastest.depth > 0 || tried.rows < rows)
      tried = fill(answers, std::min(ceil_div(rows - count, count), deepest), rows);
    if (tried.rows < rows) return 0;
    return costs_.spend(std::max(tried.seconds - tried.tokens / fastest.speed(), tried.seconds / 20)) ? rows : 0;
  }

  /// With `may_stop`, it ends when the guesses so far make another step not worth its time.
  void run_head(std::span<draft_round> answers, int most, bool may_stop) {
    per_row<int> sequences;
    per_row<token> tokens;
    for (const draft_round& each : answers) sequences.push_back(each.sequence), tokens.push_back(each.text.back());
    const int count = static_cast<int>(answers.size());
    int depth = 0;
    const auto choose = [&](logit_view logits, std::span<token> guesses) {
      for (int i = 0; i < count; ++i) {
        select_highest(logits.row(i, count), 2, highest_);
        const float lead = highest_.front().score - highest_.back().score;
        guesses[i] = highest_.front().id;
        answers[i].from_head.push_back({guesses[i], &lead_chances_[lead < 0.5F   ? 0
                                                                   : lead < 1.5F ? 1
                                                                   : lead < 3    ? 2
                                                                                 : 3]});
      }
      ++depth;
      return !may_stop || best(answers, depth, most).depth > depth;
    };
    const auto began = Clock::now();
    try {
      model_.draft({sequences.data(), sequences.size()}, {tokens.data(), tokens.size()}, most, std::cref(choose));
    } catch (const device_lost&) {
      throw;
    } catch (const std::exception&) {
      // A head that cannot be read, or computes NaN, is only a head that is wrong.
      for (draft_round& each : answers) each.from_head.resize(depth);
      head_chance_.add(0, costs_.round());
    }
    costs_.after_draft(std::chrono::duration<double>(Clock::now() - began).count() / std::max(depth, 1));
  }

  runner& model_;
  draft_support support_;
  int fixed_;
  draft_costs costs_;
  recent_mean head_chance_{0.65, 4};
  /// By the lead of the head's best logit over its second, and by the length of a match.
  std::array<recent_mean, 4> lead_chances_{{{0.45, 4}, {0.6, 4}, {0.75, 4}, {0.9, 4}}};
  std::array<recent_mean, 5> lookup_chances_{{{0.3, 4}, {0.45, 4}, {0.6, 4}, {0.8, 4}, {0.9, 4}}};
  std::vector<candidate> highest_;
};

}  // namespace moraine::detail
