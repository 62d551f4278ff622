// The engine's thread: it owns the runner and feeds it the queued jobs.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "moraine/engine/job.hpp"
#include "moraine/engine/runner.hpp"
#include "moraine/engine/status.hpp"
#include "moraine/engine/watchdog.hpp"

namespace moraine::detail {

struct loaded_model {
  plan chosen;
  std::unique_ptr<runner> model;
};

/// As in `engine_options`.
struct scheduler_options {
  std::chrono::milliseconds stall_limit = std::chrono::minutes(10);
  std::function<void(std::span<const int>)> on_ranking{};
  std::optional<std::chrono::milliseconds> ranking_interval{};
  std::optional<std::filesystem::path> prefix_folder{};
  std::uint64_t prefix_disk_bytes = 0;
};

/// How many of a prompt's `remaining` tokens go in its next span. A span reads the experts once whatever its length,
/// so spans are as few as can be. They are also nearly equal, since a shorter one borrows less from the cache.
std::size_t next_span(std::size_t remaining, const plan& chosen);

/// Runs jobs one at a time, in order of arrival. The last job's sequence stays open for a job that extends it.
class scheduler {
 public:
  static constexpr std::size_t max_waiting = 64;

  /// Calls `load` on the new thread, since a CUDA device and a core's affinity belong to a thread, and waits for it.
  explicit scheduler(const std::function<loaded_model()>& load, scheduler_options options = {});

  const plan& chosen() const { return chosen_; }

  /// Throws `queue_full`, or `device_lost` after a fault.
  void submit(std::unique_ptr<job> work);

  /// The message of the `device_lost` after which nothing can run.
  std::optional<std::string> fault() const;

  /// Why the runner last failed a job, unless a later job has succeeded.
  std::optional<std::string> trouble() const;

  /// Never waits for a step.
  engine_status status() const;

 private:
  using clock = std::chrono::steady_clock;

  void serve(const std::stop_token& stop);
  std::unique_ptr<job> take(const std::stop_token& stop);
  std::exception_ptr attempt(job& work, const std::stop_token& stop);
  void run(job& work, const std::stop_token& stop);
  void choose_sequence(const job& work);
  void advance(job& work, const std::stop_token& stop);
  void close_sequence();
  void report_ranking();
  void watched(const std::function<void()>& call);
  void give_up(const std::string& reason);

  scheduler_options options_;
  plan chosen_;

  // Used by the engine's thread alone.
  std::unique_ptr<runner> model_;
  std::optional<int> sequence_;
  std::vector<token> seen_;                            ///< What `sequence_` has read.
  bool intact_ = false;                                ///< No step on `sequence_` has failed or been abandoned.
  std::optional<clock::time_point> unreported_since_;  ///< When the runner first ran after the last `on_ranking`.

  mutable std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::deque<std::unique_ptr<job>> waiting_;
  job* running_ = nullptr;  ///< Null once it has been ended.
  std::optional<std::string> fault_;
  std::optional<std::string> trouble_;

  watchdog watchdog_;
  std::jthread thread_;  ///< Last, so that it is joined first.
};

}  // namespace moraine::detail
