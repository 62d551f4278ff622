#pragma once

#include <algorithm>
#include <utility>

#include "moraine/engine/schedule/batcher.hpp"
#include "moraine/engine/schedule/scheduler.hpp"
#include "moraine/os/process.hpp"

namespace moraine::detail {

std::size_t next_span(std::size_t remaining, const plan& chosen, int most) {
  const auto span = static_cast<std::size_t>(std::min(chosen.span, most));
  const auto batch = static_cast<std::size_t>(chosen.batch);
  const std::size_t share = ceil_div(remaining, ceil_div(remaining, span));
  const std::size_t whole_batches = std::min(remaining, round_up(share, batch));
  return whole_batches <= span ? whole_batches : share;
}

scheduler::scheduler(const std::function<loaded_model()>& load, scheduler_options options)
    : options_(std::move(options)), board_(options_.stall_limit, options_.on_fault) {
  std::promise<void> started;
  auto loaded = started.get_future();
  thread_ = std::jthread([this, &load, started = std::move(started)](const std::stop_token& stop) mutable {
    try {
      loaded_model first = load();
      chosen_ = first.chosen;
      engine_status empty;
      empty.slots.resize(chosen_.sequences);
      board_.publish(empty);
      if (first.model) adopt(std::move(first));
      board_.publish(residence{model_ ? load_state::ready : load_state::unloaded, plan_});
    } catch (...) {
      model_.reset();
      return started.set_exception(std::current_exception());
    }
    started.set_value();
    try {
      live(stop);
    } catch (const std::exception& failure) {
      board_.give_up(failure.what());
    }
    // A driver that has failed may hang in what follows, so that waits for the end.
    while (!stop.stop_requested()) board_.wait(stop, std::nullopt);
    batcher_.reset();
    model_.reset();
  });
  loaded.get();
}

scheduler::~scheduler() = default;

void scheduler::live(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (model_) {
      serve(stop);
      if (!stop.stop_requested()) unload();
    } else if (board_.reached(load_state::unloaded)) {
      continue;
    } else if (board_.has_waiting() || board_.has_order(load_state::ready)) {
      reload(stop);
    } else {
      board_.wait(stop, std::nullopt);
    }
  }
  board_.stop();
  if (model_) save();
}

/// Returns when it is time to stop or to unload.
void scheduler::serve(const std::stop_token& stop) {
  // Nothing tells when a reader has caught up, so blocked jobs are asked.
  constexpr std::chrono::milliseconds blocked_pause{10}, map_interval{250};
  const auto after = [](std::optional<clock::time_point> start, std::optional<std::chrono::milliseconds> time) {
    return start && time ? *start + *time : clock::time_point::max();
  };
  clock::time_point used = clock::now(), mapped = used;
  bool moved = false;  // Experts may have, since the map was made.
  std::optional<os::full_speed> busy;
  while (!stop.stop_requested()) {
    if (!busy) busy.emplace();
    const bool ran = batcher_->turn(stop), ended = batcher_->sweep(), idle = !ran && !ended;
    if (batcher_->outdated()) return;
    const auto now = clock::now();
    if (board_.reached(load_state::ready) || !idle) used = now;
    if (ran && !unreported_since_) unreported_since_ = now;
    moved = moved || ran;
    if (moved && (idle || (board_.experts_asked() && now >= mapped + map_interval))) {
      board_.publish(model_->experts());
      mapped = now;
      moved = false;
    }

    const auto report_due = after(unreported_since_, options_.ranking_interval);
    if (now >= report_due && (ended || !ran)) {
      report_ranking();
    } else if (idle && batcher_->has_jobs()) {
      std::this_thread::sleep_for(blocked_pause);
    } else if (idle && !board_.has_waiting()) {
      const auto unload_due = after(used, options_.idle_unload), due = std::min(report_due, unload_due);
      if (now >= unload_due || board_.has_order(load_state::unloaded)) return;
      busy.reset();
      board_.wait(stop, due == clock::time_point::max() ? std::nullopt : std::optional(due));
    }
  }
}

void scheduler::adopt(loaded_model loaded) {
  plan_ = std::make_shared<const plan>(std::move(loaded.chosen));
  model_ = std::move(loaded.model);
  std::optional<disk_setting> disk;
  if (options_.prefix_folder) {
    disk = {*options_.prefix_folder, options_.prefix_disk_bytes, std::move(loaded.identity), options_.inheriting_scope,
            options_.on_warning};
  }
  batcher_ = std::make_unique<batcher>(*model_, *plan_, board_, options_.pacing, disk);
  board_.publish(model_->experts());
}

void scheduler::reload(const std::stop_token& stop) {
  announce({load_state::loading});
  try {
    adopt(options_.reload(learned_, stop));
  } catch (const device_lost&) {
    throw;
  } catch (const std::exception& cause) {
    free_memory();
    if (!stop.stop_requested()) announce({load_state::failed, nullptr, cause.what()});
    return;
  }
  announce({load_state::ready, plan_});
}

void scheduler::save() {
  report_ranking();
  if (options_.prefix_folder) batcher_->flush();
}

void scheduler::unload() {
  save();
  board_.watched([&] { learned_ = model_->expert_ranking(); });
  free_memory();
  announce({load_state::unloaded});
}

void scheduler::free_memory() {
  board_.watched([&] {
    batcher_.reset();
    model_.reset();
    plan_.reset();
    if (options_.release) options_.release();
  });
}

void scheduler::announce(const residence& now) {
  board_.publish(now);
  if (options_.on_residence) options_.on_residence(now);
}

void scheduler::report_ranking() {
  if (!std::exchange(unreported_since_, std::nullopt) || !options_.on_ranking) return;
  std::vector<int> ranking;
  board_.watched([&] { ranking = model_->expert_ranking(); });
  if (!ranking.empty()) options_.on_ranking(ranking);
}

}  // namespace moraine::detail
