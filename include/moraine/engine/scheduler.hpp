// The engine's thread: it owns the runner and feeds it the queued jobs.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "moraine/engine/job_board.hpp"
#include "moraine/engine/pacing.hpp"
#include "moraine/engine/runner.hpp"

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
  pacing_limits pacing{};
};

/// How many of a prompt's `remaining` tokens go in its next span. A span reads the experts once whatever its length,
/// so spans are as few as can be. They are also nearly equal, since a shorter one borrows less from the cache.
std::size_t next_span(std::size_t remaining, const plan& chosen, int most = INT_MAX);

class batcher;

/// Runs up to `plan::sequences` jobs at once, and starts each from the longest prefix that it has saved.
class scheduler {
 public:
  static constexpr std::size_t max_waiting = job_board::max_waiting;

  /// Calls `load` on the new thread, since a CUDA device and a core's affinity belong to a thread, and waits for it.
  explicit scheduler(const std::function<loaded_model()>& load, scheduler_options options = {});
  ~scheduler();

  const plan& chosen() const { return chosen_; }

  /// Throws `queue_full`, or `device_lost` after a fault.
  void submit(std::unique_ptr<job> work) { board_.submit(std::move(work)); }

  /// The message of the `device_lost` after which nothing can run.
  std::optional<std::string> fault() const { return board_.fault(); }

  /// Why the runner last failed a job, unless a later job has succeeded.
  std::optional<std::string> trouble() const { return board_.trouble(); }

  /// Never waits for a step.
  engine_status status() const { return board_.status(); }

 private:
  using clock = std::chrono::steady_clock;

  void serve(const std::stop_token& stop);
  void report_ranking();

  scheduler_options options_;
  plan chosen_;
  job_board board_;

  // Used by the engine's thread alone.
  std::unique_ptr<runner> model_;
  std::unique_ptr<batcher> batcher_;
  std::optional<clock::time_point> unreported_since_;  ///< When the runner first ran after the last `on_ranking`.

  std::jthread thread_;  ///< Last, so that it is joined first.
};

}  // namespace moraine::detail
