// Carries one answer from the engine's thread to its reader.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

#include "moraine/engine/generation.hpp"

namespace moraine::detail {

/// The writer never waits for the reader. It is told when the reader falls behind, and may pause.
class event_queue {
 public:
  static constexpr std::size_t max_unread = 1024;

  bool crowded() const {
    const std::lock_guard lock(mutex_);
    return events_.size() >= max_unread;
  }

  prompt_progress progress() const {
    const std::lock_guard lock(mutex_);
    return progress_;
  }

  void set_progress(const prompt_progress& now) {
    const std::lock_guard lock(mutex_);
    progress_ = now;
  }

  void push(event next) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(next));
    notify();
  }

  /// Ends the stream, with the cause if it failed.
  void close(std::exception_ptr failure) {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    failure_ = std::move(failure);
    notify();
  }

  std::optional<event> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return readable(); });
    if (events_.empty()) {
      if (failure_) std::rethrow_exception(failure_);
      return std::nullopt;
    }
    std::optional<event> next = std::move(events_.front());
    events_.pop_front();
    return next;
  }

  bool ready(std::function<void()> wake) {
    const std::lock_guard lock(mutex_);
    if (readable()) return true;
    wake_ = std::move(wake);
    return false;
  }

  /// The reader has gone.
  void abandon() {
    const std::lock_guard lock(mutex_);
    wake_ = nullptr;
    abandoned_ = true;
  }

  bool abandoned() const { return abandoned_; }

 private:
  bool readable() const { return closed_ || !events_.empty(); }

  /// Under the lock, so that no call to `wake_` can outlast `abandon`.
  void notify() {
    changed_.notify_one();
    if (wake_) std::exchange(wake_, nullptr)();
  }

  mutable std::mutex mutex_;
  prompt_progress progress_;
  std::condition_variable changed_;
  std::deque<event> events_;
  std::function<void()> wake_;
  std::exception_ptr failure_;
  bool closed_ = false;
  std::atomic<bool> abandoned_ = false;
};

}  // namespace moraine::detail
