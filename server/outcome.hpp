// What a route hands to the transport. The transport knows no dialect, and a dialect knows no socket.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "moraine/engine/generation.hpp"

namespace moraine::server {

struct reply {
  unsigned status = 200;
  std::string body{};  ///< JSON.
  std::vector<std::pair<std::string, std::string>> headers{};
};

/// Puts the engine's events into one dialect. The texts that it returns, joined, are the body of the response.
class answer_writer {
 public:
  virtual ~answer_writer() = default;

  /// Server-sent events, each sent at once. Otherwise one JSON document.
  virtual bool streamed() const = 0;

  virtual std::string opening() = 0;
  virtual std::string write(const delta& piece) = 0;
  virtual std::string write(const summary& totals) = 0;

  /// Ends the answer in place of the summary. Of a streamed one only the body can still be sent.
  virtual reply fail(const std::exception& failure) = 0;
};

/// A request that the engine has accepted.
struct answer {
  generation events;
  std::unique_ptr<answer_writer> writer;
};

using outcome = std::variant<reply, answer>;

}  // namespace moraine::server
