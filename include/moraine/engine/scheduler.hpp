// The engine's thread: it owns the runner and feeds it the queued jobs.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "moraine/engine/runner.hpp"

namespace moraine::detail {

/// A list of tokens for the model to read. It may grow as logits come back, and the job is done when all are read.
class job {
 public:
  virtual ~job() = default;

  /// Never empty, and never longer than the context.
  virtual std::span<const token> tokens() const = 0;

  /// The job wants the logits that follow each token from this position on.
  virtual std::size_t first_row() const = 0;

  /// Nobody waits for the result any more. The only member that other threads call.
  virtual bool cancelled() const { return false; }

  /// The job has left the queue. Its first `cached` tokens need not be read.
  virtual void start(int /*cached*/) {}

  virtual void accept(std::span<const float> logits) = 0;

  /// The last call. `failure` is null unless something went wrong.
  virtual void end(std::exception_ptr failure) = 0;
};

struct loaded_model {
  plan chosen;
  std::unique_ptr<runner> model;
};

/// Runs jobs one at a time, in order of arrival. The last job's sequence stays open for a job that extends it.
class scheduler {
 public:
  static constexpr std::size_t max_waiting = 64;

  /// Calls `load` on the new thread, since a CUDA device and a core's affinity belong to a thread, and waits for it.
  explicit scheduler(const std::function<loaded_model()>& load);

  const plan& chosen() const { return chosen_; }

  /// Throws `queue_full`, or `device_lost` after a fault.
  void submit(std::unique_ptr<job> work);

  /// The message of the `device_lost` after which nothing can run.
  std::optional<std::string> fault() const;

 private:
  void serve(const std::stop_token& stop);
  std::unique_ptr<job> take(const std::stop_token& stop);
  std::exception_ptr attempt(job& work, const std::stop_token& stop);
  void run(job& work, const std::stop_token& stop);
  void choose_sequence(const job& work);
  void advance(job& work, const std::stop_token& stop);

  plan chosen_;

  // Used by the engine's thread alone.
  std::unique_ptr<runner> model_;
  std::optional<int> sequence_;
  std::vector<token> seen_;  ///< What `sequence_` has read.
  bool intact_ = false;      ///< No step on `sequence_` has failed or been abandoned.

  mutable std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::deque<std::unique_ptr<job>> waiting_;
  std::optional<std::string> fault_;

  std::jthread thread_;  ///< Last, so that it is joined first.
};

}  // namespace moraine::detail
