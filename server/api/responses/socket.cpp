// Responses over a WebSocket: lanes that each answer their requests in order, and remember their last response.
#include <spdlog/spdlog.h>

#include <deque>
#include <future>
#include <map>
#include <thread>

#include "api/ids.hpp"
#include "api/openai/openai.hpp"
#include "api/responses/responses.hpp"
#include "moraine/core/quote.hpp"

namespace moraine::server::responses {
namespace {

namespace json = boost::json;

constexpr std::size_t max_named_lanes = 32;
constexpr std::size_t max_lane_name = 256;
constexpr std::size_t max_waiting = 64;  // Behind others in their lanes.
constexpr std::size_t max_waiting_bytes = 32 * detail::mib;

struct waiting_request {
  std::string text;  ///< Parsed, it could take many times as much.
  std::string previous_id;
  std::optional<known_model> model;
};

struct lane {
  std::deque<waiting_request> waiting;
  std::shared_ptr<const remembered> latest;
  const store* latest_home = nullptr;  ///< That of the model which wrote it.

  // The request whose turn it is. It has a `ticket`, is `starting`, or is `running`.
  std::string id;
  waiting_request asked;
  std::unique_ptr<model_set::ticket> ticket;
  const store* home = nullptr;
  std::future<turn> starting;
  std::jthread starter;
  std::optional<turn> running;
  bool interrupted = false;  ///< Before it was running.

  bool busy() const { return ticket || starting.valid() || running; }
};

std::string read_lane(const fields& message) {
  if (!message.find("stream_id")) return "";
  const std::string_view name = message.text("stream_id");
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  if (name.empty() || name.size() > max_lane_name || name.find_first_not_of(allowed) != name.npos) {
    throw coded_error("invalid_stream_id", "stream_id",
                      detail::message("must be from 1 to ", max_lane_name, " letters, digits, _, - or ."));
  }
  return std::string(name);
}

class session final : public socket_session {
 public:
  session(model_set& models, std::string key) : models_(models), key_(std::move(key)) {}

  void receive(std::string_view text) override {
    std::string name;
    try {
      json::value body = parse_body(text);
      const fields message(body);
      name = read_lane(message);
      const auto type = message.required<std::string>("type");
      if (type == "response.create") {
        std::string previous_id(message.text("previous_response_id"));
        auto model = models_.find(model_named_in(body.get_object()));
        body.emplace_null();
        create(name, {std::string(text), std::move(previous_id), std::move(model)});
      } else if (type == "response.interrupt" || type == "response.cancel") {
        interrupt(name, message);
      } else if (type != "response.processed") {  // Codex's acknowledgement.
        message.refuse("type", "must be response.create or response.interrupt, not " + detail::quote(type));
      }
    } catch (const std::exception& failure) {
      refuse(name, failure);
    }
  }

  std::optional<std::string> next(const std::function<void()>& wake) override {
    for (bool moved = true; moved && unsent_.empty();) {
      moved = false;
      for (auto& [name, each] : lanes_) moved = advance(name, each, wake) || moved;
    }
    if (unsent_.empty()) return std::nullopt;
    std::string message = std::move(unsent_.front());
    unsent_.pop_front();
    return message;
  }

  std::vector<std::string> keep_alive() override {
    for (auto& [name, each] : lanes_) {
      if (each.running) send(each.running->writer->keep_alive(each.running->events->progress()));
    }
    std::vector<std::string> messages(unsent_.begin(), unsent_.end());
    unsent_.clear();
    return messages;
  }

  bool shows_progress() const override {
    return std::ranges::any_of(
        lanes_, [](const auto& each) { return each.second.running && each.second.running->writer->shows_progress(); });
  }

 private:
  void create(const std::string& name, waiting_request wanted) {
    if (!name.empty() && !lanes_.contains(name) && lanes_.size() - lanes_.count("") >= max_named_lanes) {
      throw coded_error("websocket_stream_limit_reached", "stream_id",
                        detail::message("a connection has at most ", max_named_lanes, " named lanes"));
    }
    lane& chosen = lanes_[name];
    // Preparing it here holds up the whole session, so it must have nothing else to do.
    if (waiting_ == 0 && std::ranges::none_of(lanes_, [](const auto& each) { return each.second.busy(); })) {
      line_up(chosen, std::move(wanted));
      if (!chosen.ticket->ready()) return;
      prepare(name, chosen)();
      return run(name, chosen);
    }
    if (waiting_ >= max_waiting || waiting_bytes_ + wanted.text.size() > max_waiting_bytes) {
      throw queue_full(detail::message("at most ", max_waiting, " requests, or ", max_waiting_bytes,
                                       " bytes of them, may wait in the lanes of a connection"));
    }
    ++waiting_;
    waiting_bytes_ += wanted.text.size();
    chosen.waiting.push_back(std::move(wanted));
  }

  void line_up(lane& chosen, waiting_request wanted) {
    chosen.id = random_id("resp_");
    chosen.asked = std::move(wanted);
    chosen.ticket = models_.enter(chosen.asked.model);
    waiting_bytes_ += chosen.asked.text.size();
  }

  /// Gives the slow part of starting a request whose ticket is ready, which touches nothing in the session.
  std::packaged_task<turn()> prepare(const std::string& name, lane& chosen) {
    waiting_bytes_ -= chosen.asked.text.size();
    store* home = chosen.ticket->granted() ? &chosen.ticket->model().account_of(key_).stored : nullptr;
    chosen.home = home;
    std::packaged_task<turn()> work([&key = key_, name, id = chosen.id, ticket = std::move(chosen.ticket),
                                     previous = home ? recall(chosen.asked.previous_id, *home) : nullptr,
                                     text = std::exchange(chosen.asked.text, {})]() mutable {
      const auto held = std::move(ticket);  // The task's captures last until its result has been taken.
      auto& [served, stored] = held->model().account_of(key);
      const json::value body = served.with_defaults(parse_body(std::exchange(text, {})));
      const fields message(body);
      answer_form form{.id = id, .frames = framing::lines, .progress = progress_report(message), .lane = name};
      return start(served, stored, message, std::move(form), previous.get());
    });
    chosen.starting = work.get_future();
    return work;
  }

  void run(const std::string& name, lane& chosen) {
    const bool interrupted = std::exchange(chosen.interrupted, false);
    try {
      chosen.running = chosen.starting.get();
    } catch (const std::exception& failure) {
      refuse(name, failure);
      return settle(chosen);
    }
    if (chosen.running->events) {
      send(chosen.running->writer->opening());
      if (!interrupted) return;
      send(chosen.running->writer->interrupt());
    } else {
      send(chosen.running->whole);
    }
    settle(chosen);
  }

  /// Takes one step. If there is none to take, `wake` will be called when there is.
  bool advance(const std::string& name, lane& each, const std::function<void()>& wake) {
    if (each.running) return relay(each, wake);
    if (each.starting.valid()) {
      if (each.starting.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
      run(name, each);
      return true;
    }
    if (!each.ticket) {
      if (each.waiting.empty()) return false;
      --waiting_;
      waiting_bytes_ -= each.waiting.front().text.size();
      line_up(each, std::move(each.waiting.front()));
      each.waiting.pop_front();
    }
    if (!each.ticket->ready(wake)) return false;
    auto work = prepare(name, each);
    each.starter = std::jthread([work = std::move(work), wake]() mutable {  // This thread serves every client.
      work();
      wake();
    });
    return false;
  }

  bool relay(lane& each, const std::function<void()>& wake) {
    response_writer& writer = *each.running->writer;
    try {
      if (!each.running->events->ready(wake)) return false;
      send(writer.catch_up(*each.running->events));
      const event next = each.running->events->next().value();
      send(std::visit([&](const auto& piece) { return writer.write(piece); }, next));
      const auto* totals = std::get_if<summary>(&next);
      if (!totals) return true;
      log_totals(*totals);
    } catch (const std::exception& failure) {
      spdlog::error("{}", failure.what());
      send(writer.fail(failure).body);
    }
    settle(each);
    return true;
  }

  /// Without a `response_id` it means the lane's running response.
  void interrupt(const std::string& name, const fields& message) {
    const auto id = message.optional<std::string>("response_id");
    for (auto& [its_name, each] : lanes_) {
      if (!each.busy() || (id ? each.id != *id : its_name != name)) continue;
      each.interrupted = !each.running;
      if (each.interrupted) return;
      send(each.running->writer->interrupt());
      return settle(each);
    }
    // A client may interrupt a response whose end is already on its way.
    json::object event{{"type", "response.interrupt.accepted"}, {"response_id", id.value_or("")}};
    const auto knows = [&](hosted_model* host) { return recall(*id, host->account_of(key_).stored) != nullptr; };
    if (!id || std::ranges::none_of(models_.opened(), knows)) {
      event["type"] = "response.interrupt.failed";
      event["error"] = openai::error_of({404, "no such response is running", "response_id", "response_not_found"});
    }
    send(name, std::move(event));
  }

  /// Ends the lane's turn, which cancels what is left of it. A failed continuation forgets what it named.
  void settle(lane& ended) {
    auto memory = ended.running ? ended.running->writer->memory() : nullptr;
    ended.running.reset();
    if (!memory && ended.latest && ended.latest->id != ended.asked.previous_id) return;
    ended.latest.reset();
    ended.latest_home = ended.home;
    std::size_t bytes = memory ? memory->bytes() : 0;
    for (const auto& [name, each] : lanes_) bytes += each.latest ? each.latest->bytes() : 0;
    if (bytes <= store::max_bytes) ended.latest = std::move(memory);
  }

  std::shared_ptr<const remembered> recall(std::string_view id, store& home) const {
    for (const auto& [name, each] : lanes_) {
      if (each.latest && each.latest->id == id && each.latest_home == &home) return each.latest;
    }
    return home.find(id);
  }

  /// Without a `status`, Codex passes over an error and goes on waiting.
  void refuse(const std::string& name, const std::exception& failure) {
    const refusal problem = refusal::of(failure);
    log_refusal(problem.status, "WebSocket", problem.message);
    json::object event{{"type", "error"}, {"status", problem.status}, {"error", openai::error_of(problem)}};
    if (problem.status == 429) event["headers"] = json::object{{"retry-after", refusal::retry_seconds}};
    send(name, std::move(event));
  }

  void send(const std::string& name, json::object event) {
    if (!name.empty()) event["stream_id"] = name;
    unsent_.push_back(json::serialize(event));
  }

  void send(std::string_view lines) {
    for (std::size_t end = 0; (end = lines.find('\n')) != lines.npos; lines.remove_prefix(end + 1)) {
      unsent_.emplace_back(lines.substr(0, end));
    }
  }

  model_set& models_;
  std::string key_;
  std::map<std::string, lane> lanes_;  ///< The one without a name is the default.
  std::size_t waiting_ = 0, waiting_bytes_ = 0;
  std::deque<std::string> unsent_;
};

}  // namespace

std::unique_ptr<socket_session> open_session(model_set& models, std::string key) {
  return std::make_unique<session>(models, std::move(key));
}

}  // namespace moraine::server::responses
