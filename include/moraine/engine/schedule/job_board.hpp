// What the engine's thread shares with the others: the queue, orders to load or unload, the status, and the fault that
// ends every job.
#pragma once

#include <atomic>
#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include "moraine/engine/errors.hpp"
#include "moraine/engine/schedule/job.hpp"
#include "moraine/engine/schedule/watchdog.hpp"
#include "moraine/engine/status.hpp"

namespace moraine::detail {

class job_board {
 public:
  using clock = std::chrono::steady_clock;

  static constexpr std::size_t max_waiting = 64;

  job_board(std::chrono::milliseconds stall_limit, std::function<void()> on_fault)
      : on_fault_(std::move(on_fault)),
        watchdog_(stall_limit, [this, limit = std::chrono::duration<double>(stall_limit)] {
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

  /// Asks for the model to be `ready` or `unloaded`. Orders are carried out in turn.
  std::shared_future<void> order(load_state goal) {
    const std::lock_guard lock(mutex_);
    if (fault_) throw device_lost(*fault_);
    if (orders_.empty() || orders_.back().goal != goal) orders_.emplace_back(goal);
    submitted_.notify_one();
    return orders_.back().result;
  }

  residence where() const {
    const std::lock_guard lock(mutex_);
    return fault_ ? residence{load_state::failed, nullptr, *fault_} : residence_;
  }

  expert_map experts() const {
    const std::lock_guard lock(mutex_);
    experts_asked_ = true;
    return experts_;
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
    if (on_fault_) on_fault_();
  }

  // The rest is for the engine's thread.

  void stop() {
    const std::lock_guard lock(mutex_);
    end_all(std::make_exception_ptr(error("the engine has stopped")));
  }

  /// Until there is a job in the queue or an order, or the engine is stopping.
  void wait(const std::stop_token& stop, std::optional<clock::time_point> until) {
    std::unique_lock lock(mutex_);
    const auto has_work = [this] { return !waiting_.empty() || !orders_.empty(); };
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

  /// `now.waiting` counts the jobs that were taken and have no seat.
  void publish(const engine_status& now) {
    const std::lock_guard lock(mutex_);
    if (!fault_) status_ = now;
  }

  void publish(expert_map now) {
    const std::lock_guard lock(mutex_);
    experts_ = std::move(now);
    experts_asked_ = false;
  }

  /// Since the map was last published.
  bool experts_asked() const { return experts_asked_; }

  /// A load that has failed ends the jobs and the order that were waiting for it.
  void publish(const residence& now) {
    const std::lock_guard lock(mutex_);
    residence_ = now;
    if (now.state == load_state::ready) {
      trouble_.reset();
      return;
    }
    experts_ = {};
    status_.prefixes_in_vram = status_.prefixes_in_ram = {};
    if (now.state != load_state::failed) return;
    const load_failed failure(now.failure);
    trouble_ = failure.what();
    end_jobs(std::make_exception_ptr(failure));
    if (next_is(load_state::ready)) end_order(std::make_exception_ptr(failure));
  }

  bool has_order(load_state goal) const {
    const std::lock_guard lock(mutex_);
    return next_is(goal);
  }

  /// Ends the next order if it asks for this state, and says whether it did.
  bool reached(load_state goal) {
    const std::lock_guard lock(mutex_);
    if (!next_is(goal)) return false;
    end_order(nullptr);
    return true;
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
  struct open_order {
    load_state goal;
    std::promise<void> done;
    std::shared_future<void> result = done.get_future();

    explicit open_order(load_state wanted) : goal(wanted) {}
  };

  bool next_is(load_state goal) const { return !orders_.empty() && orders_.front().goal == goal; }

  void end_order(const std::exception_ptr& failure) {
    failure ? orders_.front().done.set_exception(failure) : orders_.front().done.set_value();
    orders_.pop_front();
  }

  void drop_cancelled() {
    ended_ += std::erase_if(waiting_, [](const auto& queued) {
      if (!queued->cancelled()) return false;
      queued->end(nullptr);
      return true;
    });
  }

  void end_all(const std::exception_ptr& failure) {
    end_jobs(failure);
    while (!orders_.empty()) end_order(failure);
  }

  void end_jobs(const std::exception_ptr& failure) {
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
  std::deque<open_order> orders_;
  engine_status status_;
  residence residence_;
  expert_map experts_;
  mutable std::atomic<bool> experts_asked_ = false;
  std::uint64_t ended_ = 0;
  std::optional<std::string> fault_, trouble_;
  std::function<void()> on_fault_;
  watchdog watchdog_;
};

}  // namespace moraine::detail
