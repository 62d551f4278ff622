#include "api/model_set.hpp"

#include <spdlog/spdlog.h>

#include <boost/algorithm/string/predicate.hpp>
#include <boost/scope/defer.hpp>

namespace moraine::server {
namespace {

/// Lets go of a lock for a while.
template <class Work>
auto unlocked(std::unique_lock<std::mutex>& lock, const Work& work) {
  lock.unlock();
  const boost::scope::defer_guard again([&] { lock.lock(); });
  return work();
}

/// The exception in flight, as a request is to hear of it.
std::exception_ptr as_load_failure() try { throw; } catch (const device_lost&) {
  return std::current_exception();
} catch (const load_failed&) {
  return std::current_exception();
} catch (const std::exception& cause) {
  spdlog::warn("{}", load_failed(cause.what()).what());
  return std::make_exception_ptr(load_failed(cause.what()));
}

}  // namespace

model_set::ticket::~ticket() {
  const std::lock_guard lock(owner_.mutex_);
  owner_.granted_ -= granted_ != nullptr;
  owner_.line_.remove(this);
  owner_.admit_front();
}

bool model_set::ticket::ready(std::function<void()> wake) {
  const std::lock_guard lock(owner_.mutex_);
  wake_ = std::move(wake);
  return granted_ || failure_;
}

void model_set::start() {
  current_ = &load(first(), sources_.recipe_for(first()));
  swapper_ = std::jthread([this](const std::stop_token& stop) { swap_when_asked(stop); });
}

bool model_set::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  return !current() || coming_ || current()->model().residence().state == load_state::loading;
}

std::optional<known_model> model_set::coming() const {
  const std::lock_guard lock(mutex_);
  return coming_;
}

/// The current model stays known also if its file has gone.
std::vector<known_model> model_set::all_names() const {
  std::vector<known_model> all{first()};
  const auto add = [&](known_model name) {
    if (std::ranges::count(all, name.id, &known_model::id) == 0) all.push_back(std::move(name));
  };
  std::ranges::for_each(sources_.others(), add);
  if (const hosted_model* now = current()) add(now->name());
  return all;
}

std::vector<known_model> model_set::list() const {
  std::vector<known_model> files;
  for (known_model& name : all_names()) {
    if (std::ranges::count(files, name.identity, &known_model::identity) == 0) files.push_back(std::move(name));
  }
  return files;
}

std::optional<known_model> model_set::find(std::string_view id) const {
  if (id.empty()) return std::nullopt;
  if (id == first().id) return first();
  const std::vector<known_model> all = all_names();
  constexpr std::string_view usual_tag = ":latest";
  const auto look_up = [&](std::string_view name) {
    const auto exact = std::ranges::find(all, name, &known_model::id);
    if (exact != all.end()) return exact;
    return std::ranges::find_if(all, [&](const known_model& each) { return boost::iequals(each.id, name); });
  };
  auto named = look_up(id);
  if (named == all.end() && id.ends_with(usual_tag)) named = look_up(id.substr(0, id.size() - usual_tag.size()));
  if (named == all.end()) return std::nullopt;
  return *std::ranges::find(all, named->identity, &known_model::identity);
}

std::vector<hosted_model*> model_set::opened() const {
  const std::lock_guard lock(mutex_);
  std::vector<hosted_model*> all;
  all.reserve(opened_.size());
  for (const auto& each : opened_) all.push_back(each.get());
  return all;
}

hosted_model* model_set::opened(const known_model& name) const {
  for (hosted_model* each : opened()) {
    if (each->name().identity == name.identity) return each;
  }
  return nullptr;
}

bool model_set::has_loaded(const known_model& name) const {
  hosted_model* host = opened(name);
  return host && is_loaded(host->model());
}

std::unique_ptr<model_set::ticket> model_set::enter(std::optional<known_model> wanted, bool orders_load) {
  const bool is_withheld = wanted && !orders_load && !sources_.loads_on_request && !has_loaded(*wanted);
  std::unique_ptr<ticket> made(new ticket(*this, std::move(wanted)));
  const std::lock_guard lock(mutex_);
  if (is_withheld) {
    made->failure_ = std::make_exception_ptr(
        bad_request("model", "is not loaded, and with --no-models-autoload only POST /models/load loads it"));
  } else if (line_.size() < max_waiting) {
    line_.push_back(made.get());
    admit_front();
  } else {
    made->failure_ = std::make_exception_ptr(
        queue_full(detail::message(max_waiting, " requests are waiting for a change of model")));
  }
  return made;
}

int model_set::waiting() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(line_.size());
}

std::optional<std::string> model_set::fault() const {
  for (hosted_model* each : opened()) {
    if (auto found = each->model().fault()) return found;
  }
  const std::lock_guard lock(mutex_);
  return fault_;
}

void model_set::grant(ticket& next) {
  next.granted_ = current();
  ++granted_;
}

/// Afterwards, unless there is a swap, whoever is first in the line wants another model.
void model_set::admit_front() {
  for (; !swapping_ && !line_.empty() && line_.front()->accepts(current()->name()); line_.pop_front()) {
    grant(*line_.front());
    if (line_.front()->wake_) line_.front()->wake_();
  }
  if (!line_.empty()) changed_.notify_one();
}

/// Those for which `settle` returns true leave the line.
template <class Settle>
void model_set::settle_waiting(const Settle& settle) {
  line_.remove_if([&](ticket* each) {
    const bool settled = settle(*each);
    if (settled && each->wake_) each->wake_();
    return settled;
  });
}

void model_set::swap_when_asked(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !line_.empty() && !closed_; }) && !stop.stop_requested()) {
    const known_model wanted = line_.front()->wanted_.value();
    try {
      swap_to(wanted, lock, stop);
    } catch (const std::exception&) {
      settle_waiting([&, failure = as_load_failure()](ticket& each) {
        if (each.wanted_ && each.accepts(wanted)) each.failure_ = failure;
        return each.failure_ != nullptr;
      });
    }
    swapping_ = false;
    coming_.reset();
    admit_front();
  }
}

/// Does nothing if the request that is first in the line leaves before the running ones have ended.
void model_set::swap_to(const known_model& wanted, std::unique_lock<std::mutex>& lock, const std::stop_token& stop) {
  constexpr std::chrono::milliseconds pause{5};  // Nothing tells when an engine has become idle.
  auto recipe =
      unlocked(lock, [&] { return opened(wanted) ? std::nullopt : std::optional(sources_.recipe_for(wanted)); });
  engine& leaving = current()->model();
  const auto is_wanted = [&] {
    return !closed_ && !stop.stop_requested() && !line_.empty() && line_.front()->accepts(wanted);
  };
  while (is_wanted() && (granted_ > 0 || (is_busy(leaving) && !leaving.fault()))) {
    changed_.wait_for(lock, stop, pause, [] { return false; });
  }
  if (!is_wanted()) return;

  swapping_ = true;
  spdlog::info("changing to the model {}", wanted.id);
  unlocked(lock, [&] { leaving.unload().get(); });
  if (closed_) return;
  coming_ = wanted;
  current_ = unlocked(lock, [&] { return &load(wanted, std::move(recipe)); });
  settle_waiting([&](ticket& each) {
    if (each.accepts(wanted)) grant(each);
    return each.granted_ != nullptr;
  });
}

hosted_model& model_set::load(const known_model& wanted, std::optional<model_recipe> recipe) {
  if (!recipe) {
    hosted_model& known = *opened(wanted);
    known.model().load().get();
    return known;
  }
  const std::function<void()> on_fault = recipe->loading.on_fault;
  try {
    auto made = std::make_unique<hosted_model>(wanted, *std::move(recipe));
    const std::lock_guard lock(mutex_);
    return *opened_.emplace_back(std::move(made));
  } catch (const device_lost& cause) {
    const std::lock_guard lock(mutex_);
    fault_ = cause.what();
    if (on_fault) on_fault();
    throw;
  }
}

}  // namespace moraine::server
