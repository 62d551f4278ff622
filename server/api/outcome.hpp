// What a route hands to the transport. The transport knows no dialect, and a dialect knows no socket.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "moraine/engine/generation.hpp"

namespace moraine::server {

using header_list = std::vector<std::pair<std::string, std::string>>;

/// Gives a text in pieces, and then an empty one.
using body_source = std::function<std::string()>;

struct reply {
  unsigned status = 200;
  std::string body{};  ///< JSON, unless the headers have a `Content-Type`.
  header_list headers{};
  body_source rest{};   ///< If there is one, the body goes on with this.
  std::string cause{};  ///< Of a refusal, for the log.
};

/// A reply that has to wait for something. It is asked for until it is there, or the client has left.
using pending_reply = std::function<std::optional<reply>()>;

/// Puts the engine's events into one dialect. The texts that it returns, joined, are the body of the response.
class answer_writer {
 public:
  virtual ~answer_writer() = default;

  /// Events, each sent at once. Otherwise one JSON document.
  virtual bool streamed() const = 0;

  virtual std::string opening() = 0;

  /// The events that follow are those of this one of `answer::choices`.
  virtual void turn_to(std::size_t /*choice*/) {}

  /// Before each event: what there is to say of the prompt first.
  virtual std::string catch_up(const generation& source) = 0;
  virtual std::string write(const delta& piece) = 0;
  virtual std::string write(const summary& totals) = 0;

  /// After a `delta`: the summary, if the writer wants no more of this choice. Its request is then cancelled.
  virtual std::optional<summary> early_end() { return std::nullopt; }

  /// After the last summary: what is left of a document.
  virtual body_source rest() { return {}; }

  /// What a stream sends when it has been silent for a while.
  virtual std::string keep_alive(const prompt_progress& now) = 0;

  /// Whether that would show the progress of a prompt, and so should come often.
  virtual bool shows_progress() const = 0;

  /// Ends the answer in place of the summary. Of a streamed one only the body can still be sent.
  virtual reply fail(const std::exception& failure) = 0;
};

/// A request that the engine has accepted.
struct answer {
  std::vector<generation> choices;
  std::unique_ptr<answer_writer> writer;
  header_list headers{};

  static answer of(generation only, std::unique_ptr<answer_writer> writer, header_list headers = {}) {
    answer made{{}, std::move(writer), std::move(headers)};
    made.choices.push_back(std::move(only));
    return made;
  }
};

/// What is said over one WebSocket, without the socket. Calls never overlap. Destroying it cancels its requests.
class socket_session {
 public:
  virtual ~socket_session() = default;

  /// Takes a client's message, which may take as long as a POST. Errors become messages to the client.
  virtual void receive(std::string_view message) = 0;

  /// The next message to send. If there is none yet, some thread calls `wake` as soon as there may be.
  virtual std::optional<std::string> next(const std::function<void()>& wake) = 0;

  /// Messages to send when the socket has been silent for a while. None means that no request is open.
  virtual std::vector<std::string> keep_alive() = 0;

  /// Whether those would show the progress of a prompt, and so should come often.
  virtual bool shows_progress() const = 0;
};

void log_totals(const summary& totals);

using outcome = std::variant<reply, answer, pending_reply>;

/// A request whose model has yet to get its turn. Destroying it gives up its place in the line.
struct held_request {
  /// If it is not, some thread calls the argument as soon as it is.
  std::function<bool(std::function<void()>)> ready;
  std::function<outcome()> resume;  ///< Takes as long as a POST.
};

}  // namespace moraine::server
