#pragma once

#include <algorithm>
#include <utility>

#include "moraine/engine/errors.hpp"
#include "moraine/engine/scheduler.hpp"

namespace moraine::detail {

scheduler::scheduler(const std::function<loaded_model()>& load) {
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

void scheduler::serve(const std::stop_token& stop) {
  while (const auto work = take(stop)) work->end(attempt(*work, stop));
}

/// Null once the queue is empty and the engine is stopping.
std::unique_ptr<job> scheduler::take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!submitted_.wait(lock, stop, [this] { return !waiting_.empty(); })) return nullptr;
  auto work = std::move(waiting_.front());
  waiting_.pop_front();
  return work;
}

std::exception_ptr scheduler::attempt(job& work, const std::stop_token& stop) {
  try {
    run(work, stop);
    return nullptr;
  } catch (const device_lost& lost) {
    const std::lock_guard lock(mutex_);
    if (!fault_) fault_ = message(lost.what(), "; Moraine has to be restarted");
    return std::make_exception_ptr(device_lost(*fault_));
  } catch (...) {
    return std::current_exception();
  }
}

void scheduler::run(job& work, const std::stop_token& stop) {
  if (const auto reason = fault()) throw device_lost(*reason);
  const auto wanted = [&] {
    if (stop.stop_requested()) throw error("the engine has stopped");
    return !work.cancelled();
  };
  if (!wanted()) return;
  choose_sequence(work);
  work.start(static_cast<int>(seen_.size()));
  do {
    advance(work, stop);
  } while ((!intact_ || seen_.size() < work.tokens().size()) && wanted());
}

/// Recurrent state cannot be rewound, so the open sequence serves only a job that needs nothing from its past.
void scheduler::choose_sequence(const job& work) {
  if (intact_ && seen_.size() <= work.first_row() && std::ranges::equal(seen_, work.tokens().first(seen_.size()))) {
    return;
  }
  intact_ = false;
  seen_.clear();
  if (sequence_) model_->close(*std::exchange(sequence_, std::nullopt));
  sequence_ = model_->open();
}

/// Reads one span of the job's tokens.
void scheduler::advance(job& work, const std::stop_token& stop) {
  const std::size_t begin = seen_.size();
  const std::size_t end = std::min(work.tokens().size(), begin + static_cast<std::size_t>(chosen_.span));
  seen_.insert(seen_.end(), work.tokens().begin() + begin, work.tokens().begin() + end);
  const segment next{.sequence = *sequence_,
                     .tokens = std::span(seen_).subspan(begin),
                     .logit_rows = static_cast<int>(end - std::clamp(work.first_row(), begin, end))};

  // A job's exception waits here until the step is over, so that it never unwinds through work in flight.
  std::exception_ptr failure;
  step_hooks hooks;
  hooks.logits = [&](int, int, std::span<const float> logits) {
    try {
      if (!failure) work.accept(logits);
    } catch (...) {
      failure = std::current_exception();
    }
  };
  // Abandoning a step costs the whole sequence, which the wait for one token is not worth.
  if (next.tokens.size() > 1) hooks.cancelled = [&] { return work.cancelled() || stop.stop_requested(); };

  intact_ = false;
  const bool completed = model_->step({&next, 1}, hooks);
  if (failure) std::rethrow_exception(failure);
  intact_ = completed;
}

}  // namespace moraine::detail
