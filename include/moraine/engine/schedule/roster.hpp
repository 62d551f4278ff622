// Which jobs have a slot: admitting, parking and ending them.
#pragma once

#include "moraine/engine/schedule/job_board.hpp"
#include "moraine/engine/schedule/pacing.hpp"
#include "moraine/engine/schedule/task.hpp"

namespace moraine::detail {

/// Jobs get slots in order of arrival, once the pool has room for their prompts. Answers then grow into what is left.
/// If that runs out, the youngest job is parked, so the oldest always finishes.
class roster {
 public:
  roster(job_board& board, slot_set& slots, int sequences, seconds grace)
      : board_(board), slots_(slots), grace_(grace), status_(board.status()) {
    status_.slots.resize(sequences);
    publish(true);
  }

  /// In order of arrival.
  std::list<task>& tasks() { return tasks_; }
  engine_status& counters() { return status_; }

  /// Ends the jobs that are over. True if there were any.
  bool sweep() {
    std::list<task> over;
    for (auto next = tasks_.begin(); next != tasks_.end();) {
      const auto each = next++;
      if (!each->failure && !each->work->cancelled() && !(each->place && each->left() == 0)) continue;
      if (each->place)
        board_.watched([&] { each->failure ? slots_.discard(*each->place) : slots_.release(*each->place); });
      over.splice(over.end(), tasks_, each);
    }
    if (over.empty()) return false;
    publish(true);
    for (const task& each : over) board_.end(each.work, each.failure);
    return true;
  }

  /// Gives slots to the jobs that are next. True if a new one would get one too.
  bool admit() {
    for (task& each : tasks_) {
      if (!each.work->blocked())
        each.blocked_since.reset();
      else if (!each.blocked_since)
        each.blocked_since = clock::now();
    }
    for (task& each : tasks_) {
      if (!each.place && !each.blocked_since && !seat(each)) return false;
    }
    while (board_.has_waiting()) {
      if (!slots_.has_place() && !park_blocked(grace_)) return false;
      auto work = board_.take();
      if (work && !seat(tasks_.emplace_back(std::move(work)))) return false;
    }
    return slots_.has_place();
  }

  /// Frees pages for a step. False if it had to park a job, after which the step must be chosen again.
  bool make_room(int pages) {
    bool enough = false;
    board_.watched([&] { enough = slots_.make_room(pages); });
    if (enough || park_blocked({})) return enough;
    park(*std::find_if(tasks_.rbegin(), tasks_.rend(), [](const task& each) { return each.place; }));
    return false;
  }

  /// Takes its slot. It comes back from the cache, or reads its tokens again.
  void park(task& own) {
    board_.watched([&] { slots_.retire(*std::exchange(own.place, nullptr), save_reason::resume); });
  }

  /// The same, for a sequence that a step has left unusable.
  void unseat(task& own) {
    board_.watched([&] { slots_.discard(*std::exchange(own.place, nullptr)); });
  }

  /// Whether the job should wait for another to read what both begin with.
  bool follows(const task& own) const {
    return own.leader && std::ranges::any_of(tasks_, [&](const task& each) {
             return each.work.get() == own.leader && each.runnable() && each.place->length() < own.shared;
           });
  }

  /// The figures of the cache take longer to gather, and a window hardly changes them.
  void publish(bool with_cache) {
    status_.waiting = 0;
    std::ranges::fill(status_.slots, slot_status{});
    for (const task& each : tasks_) {
      if (each.place)
        status_.slots[slots_.index_of(*each.place)] = each.shown;
      else
        ++status_.waiting;
    }
    if (with_cache) slots_.report(status_);
    board_.publish(status_);
  }

 private:
  using clock = std::chrono::steady_clock;

  bool park_blocked(seconds for_at_least) {
    const auto found = std::ranges::find_if(tasks_, [&](const task& each) {
      return each.place && each.blocked_since && clock::now() - *each.blocked_since >= for_at_least;
    });
    if (found != tasks_.end()) park(*found);
    return found != tasks_.end();
  }

  /// Each running job is promised the rest of its tokens and a page more, so that none is parked at once.
  bool fits(const task& own) const {
    int promised = 0;
    for (const task& each : tasks_) promised += each.place ? each.place->missing_pages(each.size()) + 1 : 0;
    return slots_.has_place() && slots_.fits(own.reusable(), own.size(), promised);
  }

  /// False if later jobs must wait behind this one.
  bool seat(task& own) {
    if (own.failure || follows(own) || find_leader(own)) return true;
    while (!fits(own)) {
      if (!park_blocked(grace_)) return false;
    }
    board_.watched([&] { own.place = &slots_.take(own.reusable()); });
    own.leader = nullptr;
    const int cached = own.place->length();
    if (const auto* cache = slots_.cache(); cache && cache->has_states()) {
      const auto reusable = own.reusable().first(std::min<std::size_t>(own.reusable().size(), own.prompt - 1));
      own.saves =
          plan_saves({cached, cache->known(reusable), static_cast<int>(reusable.size()), own.work->boundaries()},
                     cache->least_length());
    }
    if (!own.shown.busy) {
      own.shown = {.busy = true, .prompt_tokens = own.prompt, .cached_tokens = cached, .read_tokens = cached};
      status_.cached_tokens += cached;
      own.guarded([&] { own.work->start(cached); });
    }
    publish(true);
    return true;
  }

  /// Agents that start together begin alike. The later ones wait until the first has saved what they share.
  bool find_leader(task& own) {
    const auto* cache = slots_.cache();
    if (!cache || own.shown.busy || own.leader) return false;
    for (task& each : tasks_) {
      if (!each.runnable() || each.place->length() >= each.prompt) continue;
      const int common = common_length(own.reusable(), each.reusable());
      const int shared = at_boundary(each.work->boundaries(), common, cache->least_length() + few_tokens);
      if (shared <= each.place->length() ||
          shared < slots_.cached(own.reusable()) + std::max(cache->least_length(), page_tokens)) {
        continue;
      }
      if (cache->has_states() && std::ranges::count(each.saves, shared, &planned_save::length) == 0)
        each.saves.push_back({shared});
      own.leader = each.work.get();
      own.shared = shared;
      return true;
    }
    return false;
  }

  job_board& board_;
  slot_set& slots_;
  seconds grace_;
  std::list<task> tasks_;
  engine_status status_;  ///< Its counters go on from those of an earlier load.
};

}  // namespace moraine::detail
