#pragma once

#include <algorithm>
#include <utility>

#include "moraine/engine/batcher.hpp"
#include "moraine/engine/scheduler.hpp"

namespace moraine::detail {

std::size_t next_span(std::size_t remaining, const plan& chosen, int most) {
  const auto span = static_cast<std::size_t>(std::min(chosen.span, most));
  const auto batch = static_cast<std::size_t>(chosen.batch);
  const std::size_t share = ceil_div(remaining, ceil_div(remaining, span));
  const std::size_t whole_batches = std::min(remaining, round_up(share, batch));
  return whole_batches <= span ? whole_batches : share;
}

scheduler::scheduler(const std::function<loaded_model()>& load, scheduler_options options)
    : options_(std::move(options)), board_(options_.stall_limit) {
  std::packaged_task<void()> loading([&] {
    auto [chosen, model] = load();
    chosen_ = std::move(chosen);
    model_ = std::move(model);
    batcher_ = std::make_unique<batcher>(*model_, chosen_, board_, options_);
  });
  auto loaded = loading.get_future();
  thread_ = std::jthread([this, loading = std::move(loading)](const std::stop_token& stop) mutable {
    loading();
    try {
      if (batcher_) serve(stop);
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

void scheduler::serve(const std::stop_token& stop) {
  // Nothing tells when a reader has caught up, so blocked jobs are asked.
  constexpr std::chrono::milliseconds blocked_pause{10};
  while (!stop.stop_requested()) {
    const bool ran = batcher_->turn(stop);
    if (ran && !unreported_since_) unreported_since_ = clock::now();
    const bool ended = batcher_->sweep();
    std::optional<clock::time_point> due;
    if (unreported_since_ && options_.ranking_interval) due = *unreported_since_ + *options_.ranking_interval;
    if (due && clock::now() >= *due && (ended || !ran)) {
      report_ranking();
    } else if (!ran && !ended) {
      batcher_->has_jobs() ? std::this_thread::sleep_for(blocked_pause) : board_.wait(stop, due);
    }
  }
  board_.stop();
  report_ranking();
  if (options_.prefix_folder) batcher_->flush();
}

void scheduler::report_ranking() {
  if (!std::exchange(unreported_since_, std::nullopt) || !options_.on_ranking) return;
  std::vector<int> ranking;
  board_.watched([&] { ranking = model_->expert_ranking(); });
  if (!ranking.empty()) options_.on_ranking(ranking);
}

}  // namespace moraine::detail
