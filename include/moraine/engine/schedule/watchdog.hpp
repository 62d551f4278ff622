// Notices work that has stopped making progress.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace moraine::detail {

/// Calls `on_stall` at most once, on its own thread, when `limit` passes after a `start` with no further call.
class watchdog {
 public:
  watchdog(std::chrono::milliseconds limit, std::function<void()> on_stall)
      : tick_(limit / ticks_in_limit),
        on_stall_(std::move(on_stall)),
        thread_([this](const std::stop_token& quit) { watch(quit); }) {}

  /// Starts the clock from zero.
  void start() {
    const std::lock_guard lock(mutex_);
    running_ = true;
    ticks_ = 0;
    if (std::exchange(asleep_, false)) started_.notify_one();
  }

  /// Stops the clock. False if it is too late, and then `on_stall` has returned.
  bool stop() {
    const std::lock_guard lock(mutex_);
    running_ = false;
    return !stalled_;
  }

 private:
  /// Ticks are counted in place of time, so that a process that was suspended does not look stalled.
  static constexpr int ticks_in_limit = 10;

  void watch(const std::stop_token& quit) {
    std::unique_lock lock(mutex_);
    while (!running_ || ticks_++ < ticks_in_limit) {
      asleep_ = !running_;
      if (!started_.wait(lock, quit, [&] { return !asleep_; })) return;
      if (started_.wait_for(lock, quit, tick_, [&] { return quit.stop_requested(); })) return;
    }
    stalled_ = true;
    on_stall_();
  }

  std::chrono::milliseconds tick_;
  std::function<void()> on_stall_;
  std::mutex mutex_;
  std::condition_variable_any started_;
  bool running_ = false;
  bool asleep_ = false;  ///< A tick found no work, so there is none until the next `start`.
  bool stalled_ = false;
  int ticks_ = 0;
  std::jthread thread_;  ///< Last, so that it is joined first.
};

}  // namespace moraine::detail
