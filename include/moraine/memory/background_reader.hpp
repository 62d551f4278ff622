// Reads pieces of a model on a few threads, so that neither the waiting nor the copying falls to one.
#pragma once

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "moraine/gguf/direct_reader.hpp"

namespace moraine::detail {

/// Experts lie at any offset in the file, so a direct read cannot put one in its slot: each thread copies from buffers
/// of its own. Reads start in the order of their jobs. One thread at a time may use this.
class background_reader {
  struct job {
    std::vector<direct_reader::request> requests;
    std::size_t taken = 0, unfinished = requests.size();
    std::exception_ptr failure{};
  };

  static constexpr std::size_t readers = 4;  ///< With the one that waits.

 public:
  using ticket = std::shared_ptr<job>;

  static constexpr std::uint64_t buffer_bytes = readers * direct_reader::buffer_bytes;

  explicit background_reader(const gguf::model& file) : own_(file) {
    for (std::jthread& each : threads_) {
      each = std::jthread([this, reader = std::make_shared<direct_reader>(file)](const std::stop_token& stop) {
        std::unique_lock lock(mutex_);
        while (wanted_.wait(lock, stop, [&] { return untaken_ > 0; }) && !stop.stop_requested()) work(*reader, lock);
      });
    }
  }

  ticket start(std::vector<direct_reader::request> requests) {
    const std::lock_guard lock(mutex_);
    untaken_ += requests.size();
    wanted_.notify_one();
    return queue_.emplace_back(std::make_shared<job>(std::move(requests)));
  }

  /// Drops the reads of a job that have not begun.
  void withdraw(const ticket& of) {
    const std::lock_guard lock(mutex_);
    const std::size_t dropped = of->requests.size() - std::exchange(of->taken, of->requests.size());
    untaken_ -= dropped;
    of->unfinished -= dropped;
  }

  /// Returns once nothing writes for the job any more.
  void outlast(const ticket& of) {
    std::unique_lock lock(mutex_);
    while (of->taken < of->requests.size()) work(own_, lock);
    finished_.wait(lock, [&] { return of->unfinished == 0; });
  }

  /// The same, and throws if a read failed.
  void finish(const ticket& of) {
    outlast(of);
    if (of->failure) std::rethrow_exception(of->failure);
  }

 private:
  /// Takes the matrices of three experts at once. Sharing out fewer costs more in waking threads than it saves.
  void work(direct_reader& reader, std::unique_lock<std::mutex>& lock) {
    std::vector<direct_reader::request> requests;
    std::vector<ticket> owners;
    for (const auto count = std::min<std::size_t>(untaken_, 9); requests.size() < count; --untaken_) {
      while (queue_.front()->taken == queue_.front()->requests.size()) queue_.pop_front();
      const ticket& next = owners.emplace_back(queue_.front());
      requests.push_back(next->requests[next->taken++]);
    }
    if (untaken_ > 0) wanted_.notify_one();
    lock.unlock();
    std::exception_ptr failure;
    try {
      reader.read(requests);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    for (const ticket& each : owners) {
      --each->unfinished;
      if (failure) each->failure = failure;
    }
    finished_.notify_one();
  }

  direct_reader own_;
  std::mutex mutex_;
  std::condition_variable_any wanted_;
  std::condition_variable finished_;
  std::deque<ticket> queue_;
  std::size_t untaken_ = 0;
  std::array<std::jthread, readers - 1> threads_;  ///< Last, so that they are joined first.
};

}  // namespace moraine::detail
