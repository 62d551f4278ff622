// The models that requests may name. One at a time is in memory, and they take turns.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <thread>

#include "api/hosted_model.hpp"

namespace moraine::server {

struct model_sources {
  known_model first;
  std::function<std::vector<known_model>()> others;  ///< Of two with one name or one file, the earlier counts.

  /// Throws for a file that cannot run, while the model that is loaded has not been disturbed.
  std::function<model_recipe(const known_model&)> recipe_for;
  bool loads_on_request = true;  ///< Otherwise only an order loads a model that is named.
};

/// Requests get their turns in order of arrival, but a model that is swapped in serves all that wait for it by then.
/// A `hosted_model` lasts as long as the set. Any thread may call any member, and only `start` waits for an engine.
class model_set {
 public:
  static constexpr std::size_t max_waiting = 64;

  /// A request's place in the line, and then its right to give an engine work. No swap begins until it is destroyed,
  /// and that work is done. It must not outlive the set.
  class ticket {
   public:
    ticket(const ticket&) = delete;
    ticket& operator=(const ticket&) = delete;
    ~ticket();

    /// Whether the wait is over. If not, some thread calls `wake`, which must be brief, as soon as it is.
    bool ready(std::function<void()> wake = {});

    /// For when it is ready. Null if the model could not be loaded.
    hosted_model* granted() const { return granted_; }

    /// The same, but throws the cause.
    hosted_model& model() const {
      if (!granted_) std::rethrow_exception(failure_);
      return *granted_;
    }

   private:
    friend model_set;
    ticket(model_set& owner, std::optional<known_model> wanted) : owner_(owner), wanted_(std::move(wanted)) {}

    bool accepts(const known_model& name) const { return !wanted_ || wanted_->identity == name.identity; }

    model_set& owner_;
    std::optional<known_model> wanted_;
    hosted_model* granted_ = nullptr;
    std::exception_ptr failure_;
    std::function<void()> wake_;
  };

  explicit model_set(model_sources sources) : sources_(std::move(sources)) {}

  /// Loads the first model. Call it once.
  void start();

  /// Begins no further load. Returns whether one is under way, for which destruction would wait.
  bool close();

  const known_model& first() const { return sources_.first; }

  /// The one whose turn it is, or was last. Null until `start` has returned, before which `enter` must not be called.
  hosted_model* current() const { return current_; }

  /// The one that is being loaded in its place.
  std::optional<known_model> coming() const;

  /// Each file once, the first model first. Looks at the disk.
  std::vector<known_model> list() const;

  /// Empty unless `id` is a known model's name, perhaps in other case or with Ollama's `:latest`. It is never a path.
  std::optional<known_model> find(std::string_view id) const;

  /// Null if it has never been loaded.
  hosted_model* opened(const known_model& name) const;
  std::vector<hosted_model*> opened() const;

  /// Whether it is in memory now.
  bool has_loaded(const known_model& name) const;

  /// For that model, or else for whichever is loaded when the turn comes. With too many waiting, it has failed.
  std::unique_ptr<ticket> enter(std::optional<known_model> wanted, bool orders_load = false);

  int waiting() const;

  /// Why no model can compute any more.
  std::optional<std::string> fault() const;

 private:
  std::vector<known_model> all_names() const;
  void swap_when_asked(const std::stop_token& stop);
  void swap_to(const known_model& wanted, std::unique_lock<std::mutex>& lock, const std::stop_token& stop);
  hosted_model& load(const known_model& wanted, std::optional<model_recipe> recipe);

  // These need the mutex.
  void grant(ticket& next);
  void admit_front();
  template <class Settle>
  void settle_waiting(const Settle& settle);

  model_sources sources_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<std::unique_ptr<hosted_model>> opened_;
  std::atomic<hosted_model*> current_ = nullptr;
  std::list<ticket*> line_;
  int granted_ = 0;  ///< Tickets, all for the current model.
  bool swapping_ = false, closed_ = false;
  std::optional<known_model> coming_;
  std::optional<std::string> fault_;  ///< Of an engine that did not come to exist.
  std::jthread swapper_;
};

}  // namespace moraine::server
