#pragma once

#include <algorithm>
#include <utility>

#include "moraine/engine/errors.hpp"
#include "moraine/engine/scheduler.hpp"

namespace moraine::detail {

std::size_t next_span(std::size_t remaining, const plan& chosen) {
  const auto span = static_cast<std::size_t>(chosen.span);
  const auto batch = static_cast<std::size_t>(chosen.batch);
  const std::size_t share = ceil_div(remaining, ceil_div(remaining, span));
  const std::size_t whole_batches = std::min(remaining, round_up(share, batch));
  return whole_batches <= span ? whole_batches : share;
}

scheduler::scheduler(const std::function<loaded_model()>& load, scheduler_options options)
    : options_(std::move(options)), watchdog_(options_.stall_limit, [this] {
        const std::chrono::duration<double> limit = options_.stall_limit;
        give_up(message("the engine made no progress for ", limit.count(), " seconds"));
      }) {
  std::packaged_task<void()> loading([&] {
    auto [chosen, model] = load();
    chosen_ = std::move(chosen);
    model_ = std::move(model);
  });
  auto loaded = loading.get_future();
  thread_ = std::jthread([this, loading = std::move(loading)](const std::stop_token& stop) mutable {
    loading();
    serve(stop);
    model_.reset();
  });
  loaded.get();
}

void scheduler::submit(std::unique_ptr<job> work) {
  const std::lock_guard lock(mutex_);
  if (fault_) throw device_lost(*fault_);
  std::erase_if(waiting_, [](const auto& queued) {
    if (!queued->cancelled()) return false;
    queued->end(nullptr);
    return true;
  });
  if (waiting_.size() >= max_waiting) throw queue_full(message(max_waiting, " requests are already waiting"));
  waiting_.push_back(std::move(work));
  submitted_.notify_one();
}

std::optional<std::string> scheduler::fault() const {
  const std::lock_guard lock(mutex_);
  return fault_;
}

std::optional<std::string> scheduler::trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_;
}

engine_status scheduler::status() const {
  const std::lock_guard lock(mutex_);
  engine_status now;
  now.waiting = static_cast<int>(waiting_.size());
  now.slots = {{.busy = running_ != nullptr}};
  return now;
}

void scheduler::serve(const std::stop_token& stop) {
  for (;;) {
    if (const auto work = take(stop)) {
      const std::exception_ptr failure = attempt(*work, stop);
      const std::lock_guard lock(mutex_);
      if (!failure && !work->cancelled()) trouble_.reset();
      if (std::exchange(running_, nullptr)) work->end(failure);
    } else {
      const bool last = stop.stop_requested();
      report_ranking();
      const std::lock_guard lock(mutex_);
      if (last && waiting_.empty()) return;
    }
  }
}

/// Null when the ranking is due, and once the queue is empty and the engine is stopping.
std::unique_ptr<job> scheduler::take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_work = [this] { return !waiting_.empty(); };
  if (unreported_since_ && options_.ranking_interval) {
    const auto due = *unreported_since_ + *options_.ranking_interval;
    if (clock::now() >= due || !submitted_.wait_until(lock, stop, due, has_work)) return nullptr;
  } else if (!submitted_.wait(lock, stop, has_work)) {
    return nullptr;
  }
  auto work = std::move(waiting_.front());
  waiting_.pop_front();
  running_ = work.get();
  return work;
}

std::exception_ptr scheduler::attempt(job& work, const std::stop_token& stop) {
  try {
    run(work, stop);
    return nullptr;
  } catch (const device_lost& lost) {
    give_up(lost.what());
    return std::current_exception();
  } catch (...) {
    return std::current_exception();
  }
}

void scheduler::run(job& work, const std::stop_token& stop) {
  const auto wanted = [&] {
    if (stop.stop_requested()) throw error("the engine has stopped");
    return !work.cancelled();
  };
  if (!wanted()) return;
  if (!unreported_since_) unreported_since_ = clock::now();
  choose_sequence(work);
  work.start(static_cast<int>(seen_.size()));
  do {
    advance(work, stop);
  } while ((!intact_ || seen_.size() < work.tokens().size()) && wanted());
}

/// Recurrent state cannot be rewound, so the open sequence serves only a job that needs nothing from its past.
/// Rounding depends on how a prompt is cut, so a deterministic engine reads each one from its start.
void scheduler::choose_sequence(const job& work) {
  if (intact_ && !chosen_.deterministic && seen_.size() <= work.first_row() &&
      std::ranges::equal(seen_, work.tokens().first(seen_.size()))) {
    return;
  }
  close_sequence();
  watched([this] { sequence_ = model_->open(); });
}

void scheduler::close_sequence() {
  intact_ = false;
  seen_.clear();
  if (sequence_) watched([this] { model_->close(*std::exchange(sequence_, std::nullopt)); });
}

/// Reads one span of the job's tokens.
void scheduler::advance(job& work, const std::stop_token& stop) {
  const std::size_t begin = seen_.size();
  const std::size_t end = begin + next_span(work.tokens().size() - begin, chosen_);
  seen_.insert(seen_.end(), work.tokens().begin() + begin, work.tokens().begin() + end);
  const segment next{.sequence = *sequence_,
                     .tokens = std::span(seen_).subspan(begin),
                     .logit_rows = static_cast<int>(end - std::clamp(work.first_row(), begin, end))};

  // A job's exception waits here until the step is over, so that it never unwinds through work in flight.
  std::exception_ptr failure;
  step_hooks hooks;
  hooks.logits = [&](int, int, std::span<const float> logits) {
    if (!watchdog_.stop()) return;
    try {
      if (!failure) work.accept(logits);
    } catch (...) {
      failure = std::current_exception();
    }
    watchdog_.start();
  };
  // Abandoning a step costs the whole sequence, which the wait for one token is not worth.
  if (next.tokens.size() > 1) {
    hooks.cancelled = [&] {
      watchdog_.start();
      return work.cancelled() || stop.stop_requested();
    };
  }

  intact_ = false;
  bool completed = false;
  try {
    watched([&] { completed = model_->step({&next, 1}, hooks); });
  } catch (const device_lost&) {
    throw;
  } catch (const error& cause) {
    close_sequence();
    const std::lock_guard lock(mutex_);
    trouble_ = cause.what();
    throw;
  }
  if (failure) std::rethrow_exception(failure);
  intact_ = completed;
}

void scheduler::report_ranking() {
  if (!std::exchange(unreported_since_, std::nullopt) || !options_.on_ranking || fault()) return;
  std::vector<int> ranking;
  try {
    watched([&] { ranking = model_->expert_ranking(); });
  } catch (const std::exception& failure) {
    return give_up(failure.what());
  }
  if (!ranking.empty()) options_.on_ranking(ranking);
}

/// Makes a call into the runner. Only meanwhile may the watchdog end the running job, which is then left alone.
void scheduler::watched(const std::function<void()>& call) {
  std::exception_ptr failure;
  watchdog_.start();
  try {
    call();
  } catch (...) {
    failure = std::current_exception();
  }
  if (!watchdog_.stop()) throw device_lost(*fault());
  if (failure) std::rethrow_exception(failure);
}

/// Fails every job, now and from now on.
void scheduler::give_up(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (fault_) return;
  fault_ = reason + "; nothing can run until Moraine has restarted";
  const auto failure = std::make_exception_ptr(device_lost(*fault_));
  if (running_) std::exchange(running_, nullptr)->end(failure);
  for (const auto& work : std::exchange(waiting_, {})) work->end(failure);
}

}  // namespace moraine::detail
