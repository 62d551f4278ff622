// What the engine's thread shares with the others: the queue, the status, and the fault that ends every job.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "moraine/engine/errors.hpp"
#include "moraine/engine/job.hpp"
#include "moraine/engine/status.hpp"
#include "moraine/engine/watchdog.hpp"

namespace moraine::detail {

class job_board {
 public:
  using clock = std::chrono::steady_clock;

  static constexpr std::size_t max_waiting = 64;

  explicit job_board(std::chrono::milliseconds stall_limit)
      : watchdog_(stall_limit, [this, limit = std::chrono::duration<double>(stall_limit)] {
          give_up(message("the engine made no progress for ", limit.count(), " seconds"));
        }) {}

  void submit(std::unique_ptr<job> work) {
    const std::lock_guard lock(mutex_);
    if (fault_) throw device_lost(*fault_);
    drop_cancelled();
    if (waiting_.size() + status_.waiting >= max_waiting)
      throw queue_full(message(max_waiting, " requests are already waiting"));
    waiting_.push_back(std::move(work));
    submitted_.notify_one();
  }

  std::optional<std::string> fault() const {
    const std::lock_guard lock(mutex_);
    return fault_;
  }

  std::optional<std::string> trouble() const {
    const std::lock_guard lock(mutex_);
    return trouble_;
  }

  engine_status status() const {
    const std::lock_guard lock(mutex_);
    engine_status now = status_;
    now.waiting += static_cast<int>(waiting_.size());
    now.requests = ended_;
    return now;
  }

  /// Fails every job, now and from now on.
  void give_up(const std::string& reason) {
    const std::lock_guard lock(mutex_);
    if (fault_) return;
    fault_ = reason + "; nothing can run until Moraine has restarted";
    end_all(std::make_exception_ptr(device_lost(*fault_)));
  }

  // The rest is for the engine's thread.

  void stop() {
    const std::lock_guard lock(mutex_);
    end_all(std::make_exception_ptr(error("the engine has stopped")));
  }

  /// Until a job is in the queue, or the engine is stopping.
  void wait(const std::stop_token& stop, std::optional<clock::time_point> until) {
    std::unique_lock lock(mutex_);
    const auto has_work = [this] { return !waiting_.empty(); };
    until ? submitted_.wait_until(lock, stop, *until, has_work) : submitted_.wait(lock, stop, has_work);
  }

  bool has_waiting() {
    const std::lock_guard lock(mutex_);
    drop_cancelled();
    return !waiting_.empty();
  }

  /// Null if the queue is empty.
  std::shared_ptr<job> take() {
    const std::lock_guard lock(mutex_);
    if (waiting_.empty()) return nullptr;
    taken_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
    ++status_.waiting;
    return taken_.back();
  }

  void end(const std::shared_ptr<job>& work, const std::exception_ptr& failure) {
    const std::lock_guard lock(mutex_);
    if (std::erase(taken_, work) == 0) return;
    if (!failure && !work->cancelled()) trouble_.reset();
    ++ended_;
    work->end(failure);
  }

  /// `now.waiting` counts the jobs that were taken and have no slot.
  void publish(const engine_status& now) {
    const std::lock_guard lock(mutex_);
    if (!fault_) status_ = now;
  }

  void note_trouble(const std::string& reason) {
    const std::lock_guard lock(mutex_);
    trouble_ = reason;
  }

  /// Makes a call into the runner. Only meanwhile may the watchdog end the jobs, which are then left alone.
  void watched(const std::function<void()>& call) {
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

  /// For calls to a job from inside `watched`. They count as progress, and are skipped if the jobs have been ended.
  void unwatched(const std::function<void()>& call) {
    if (!watchdog_.stop()) return;
    call();
    watchdog_.start();
  }

 private:
  void drop_cancelled() {
    ended_ += std::erase_if(waiting_, [](const auto& queued) {
      if (!queued->cancelled()) return false;
      queued->end(nullptr);
      return true;
    });
  }

  void end_all(const std::exception_ptr& failure) {
    ended_ += taken_.size() + waiting_.size();
    status_.waiting = 0;
    std::ranges::fill(status_.slots, slot_status{});
    for (const auto& work : std::exchange(taken_, {})) work->end(failure);
    for (const auto& work : std::exchange(waiting_, {})) work->end(failure);
  }

  mutable std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::deque<std::unique_ptr<job>> waiting_;
  std::vector<std::shared_ptr<job>> taken_;
  engine_status status_;
  std::uint64_t ended_ = 0;
  std::optional<std::string> fault_, trouble_;
  watchdog watchdog_;
};

}  // namespace moraine::detail
