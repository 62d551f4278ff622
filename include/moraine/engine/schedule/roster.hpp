// Which jobs have a seat: admitting, parking and ending them.
#pragma once

#include "moraine/engine/schedule/job_board.hpp"
#include "moraine/engine/schedule/job_state.hpp"
#include "moraine/engine/schedule/pacing.hpp"

namespace moraine::detail {

/// Jobs get seats in order of arrival, once the pool has room for their prompts. Answers then grow into what is left.
/// If that runs out, the youngest job is parked, so the oldest always finishes.
class roster {
 public:
  roster(job_board& board, seat_set& seats, int sequences, seconds grace)
      : board_(board), seats_(seats), grace_(grace), status_(board.status()) {
    status_.slots.resize(sequences);
    publish(true);
  }

  /// In order of arrival.
  std::list<job_state>& jobs() { return jobs_; }
  engine_status& counters() { return status_; }

  /// Ends the jobs that are over. True if there were any.
  bool sweep() {
    std::list<job_state> over;
    for (auto next = jobs_.begin(); next != jobs_.end();) {
      const auto each = next++;
      if (!each->failure && !each->work->cancelled() && !(each->place && each->left() == 0)) continue;
      if (each->place)
        board_.watched([&] { each->failure ? seats_.discard(*each->place) : seats_.release(*each->place); });
      over.splice(over.end(), jobs_, each);
    }
    if (over.empty()) return false;
    publish(true);
    for (const job_state& each : over) board_.end(each.work, each.failure);
    return true;
  }

  /// Gives seats to the jobs that are next. True if a new one would get one too.
  bool admit() {
    for (job_state& each : jobs_) {
      if (!each.work->blocked())
        each.blocked_since.reset();
      else if (!each.blocked_since)
        each.blocked_since = clock::now();
    }
    for (job_state& each : jobs_) {
      if (!each.place && !each.blocked_since && !give_seat(each)) return false;
    }
    while (board_.has_waiting()) {
      if (!seats_.has_free_seat() && !park_blocked(grace_)) return false;
      auto work = board_.take();
      if (work && !give_seat(jobs_.emplace_back(std::move(work)))) return false;
    }
    return seats_.has_free_seat();
  }

  /// Frees pages for a step. False if it had to park a job, after which the step must be chosen again.
  bool make_room(int pages) {
    bool enough = false;
    board_.watched([&] { enough = seats_.make_room(pages); });
    if (enough || park_blocked({})) return enough;
    park(*std::find_if(jobs_.rbegin(), jobs_.rend(), [](const job_state& each) { return each.place; }));
    return false;
  }

  /// Takes its seat. It comes back from the cache, or reads its tokens again.
  void park(job_state& own) {
    board_.watched([&] { seats_.retire(*std::exchange(own.place, nullptr), save_reason::resume); });
  }

  /// The same, for a sequence that a step has left unusable.
  void unseat(job_state& own) {
    board_.watched([&] { seats_.discard(*std::exchange(own.place, nullptr)); });
  }

  /// Whether the job should wait for another to read what both begin with.
  bool follows(const job_state& own) const {
    return own.leader && std::ranges::any_of(jobs_, [&](const job_state& each) {
             return each.work.get() == own.leader && each.runnable() && each.place->length() < own.shared;
           });
  }

  /// The figures of the cache take longer to gather, and a step hardly changes them.
  void publish(bool with_cache) {
    status_.waiting = 0;
    std::ranges::fill(status_.slots, slot_status{});
    for (const job_state& each : jobs_) {
      if (each.place)
        status_.slots[seats_.index_of(*each.place)] = each.shown;
      else
        ++status_.waiting;
    }
    if (with_cache) seats_.report(status_);
    board_.publish(status_);
  }

 private:
  using clock = std::chrono::steady_clock;

  bool park_blocked(seconds for_at_least) {
    const auto found = std::ranges::find_if(jobs_, [&](const job_state& each) {
      return each.place && each.blocked_since && clock::now() - *each.blocked_since >= for_at_least;
    });
    if (found != jobs_.end()) park(*found);
    return found != jobs_.end();
  }

  /// Each running job is promised the rest of its tokens and a page more, so that none is parked at once.
  bool fits(const job_state& own) const {
    int promised = 0;
    for (const job_state& each : jobs_) promised += each.place ? each.place->missing_pages(each.size()) + 1 : 0;
    return seats_.has_free_seat() && seats_.fits(own.reusable(), own.size(), promised);
  }

  /// False if later jobs must wait behind this one.
  bool give_seat(job_state& own) {
    if (own.failure || follows(own) || find_leader(own)) return true;
    while (!fits(own)) {
      if (!park_blocked(grace_)) return false;
    }
    board_.watched([&] { own.place = &seats_.take(own.reusable()); });
    own.leader = nullptr;
    const int cached = own.place->length();
    if (const auto* cache = seats_.cache(); cache && cache->has_states()) {
      const auto reusable = own.reusable().first(own.prompt_length - 1);
      own.saves =
          plan_saves({cached, cache->known(reusable), reusable.size(), own.work->boundaries()}, cache->least_length());
    }
    if (!own.shown.busy) {
      own.shown = {.busy = true, .prompt_tokens = own.prompt_length, .cached_tokens = cached, .read_tokens = cached};
      status_.cached_tokens += cached;
      own.guarded([&] { own.work->start(cached); });
    }
    publish(true);
    return true;
  }

  /// Agents that start together begin alike. The later ones wait until the first has saved what they share.
  bool find_leader(job_state& own) {
    const auto* cache = seats_.cache();
    if (!cache || own.shown.busy || own.leader) return false;
    for (job_state& each : jobs_) {
      if (!each.runnable() || each.place->length() >= each.prompt_length) continue;
      const int common = common_length(own.reusable(), each.reusable());
      const int shared = at_boundary(each.work->boundaries(), common, cache->least_length() + few_tokens);
      if (shared <= each.place->length() ||
          shared < seats_.cached(own.reusable()) + std::max(cache->least_length(), page_tokens)) {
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
  seat_set& seats_;
  seconds grace_;
  std::list<job_state> jobs_;
  engine_status status_;  ///< Its counters go on from those of an earlier load.
};

}  // namespace moraine::detail
