// The engine's thread: it owns the runner, feeds it the queued jobs, and unloads and loads it.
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

#include "moraine/engine/prefix/model_identity.hpp"
#include "moraine/engine/runner/runner.hpp"
#include "moraine/engine/schedule/job_board.hpp"
#include "moraine/engine/schedule/pacing.hpp"

namespace moraine::detail {

struct loaded_model {
  plan chosen;
  std::unique_ptr<runner> model;  ///< Null to start unloaded.
  model_identity identity{};      ///< Needed only with a prefix folder.
};

/// As in `engine_options`.
struct scheduler_options {
  std::chrono::milliseconds stall_limit = std::chrono::minutes(10);
  std::function<void(std::span<const int>)> on_ranking{};
  std::optional<std::chrono::milliseconds> ranking_interval{};
  std::optional<std::filesystem::path> prefix_folder{};
  std::uint64_t prefix_disk_bytes = 0;
  digest inheriting_scope{};
  std::function<void(const std::string&)> on_warning{};
  pacing_limits pacing{};
  std::optional<std::chrono::milliseconds> idle_unload{};
  std::function<void(const residence&)> on_residence{};
  std::function<void()> on_fault{};

  /// Loads a model that was unloaded, given what its caches had learned. It may throw once it is told to stop.
  std::function<loaded_model(std::span<const int> ranking, const std::stop_token&)> reload{};
  /// Frees what a runner, or a load that failed, leaves behind.
  std::function<void()> release{};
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
  residence where() const { return board_.where(); }
  expert_map experts() const { return board_.experts(); }

  /// `goal` is `ready` or `unloaded`.
  std::shared_future<void> order(load_state goal) { return board_.order(goal); }

 private:
  using clock = std::chrono::steady_clock;

  void live(const std::stop_token& stop);
  void serve(const std::stop_token& stop);
  void adopt(loaded_model loaded);
  void reload(const std::stop_token& stop);
  void save();
  void unload();
  void free_memory();
  void announce(const residence& now);
  void report_ranking();

  scheduler_options options_;
  plan chosen_;
  job_board board_;

  // Used by the engine's thread alone.
  std::shared_ptr<const plan> plan_;  ///< Of the present load, as are the next two.
  std::unique_ptr<runner> model_;
  std::unique_ptr<batcher> batcher_;
  std::optional<clock::time_point> unreported_since_;  ///< When the runner first ran after the last `on_ranking`.
  std::vector<int> learned_;                           ///< The last runner's ranking of experts.

  std::jthread thread_;  ///< Last, so that it is joined first.
};

}  // namespace moraine::detail
