// The HTTP API: which path does what.
#pragma once

#include <atomic>
#include <boost/json/object.hpp>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>

#include "moraine/engine/engine.hpp"
#include "outcome.hpp"

namespace moraine::server {

struct route_options {
  std::string model_id;
  boost::json::object request_defaults;  ///< For the fields that a request leaves out.
  int restarts = 0;                      ///< The recent ones that led to this process.
};

/// Any thread may call any member.
class routes {
 public:
  static constexpr std::size_t max_nesting = 64;

  explicit routes(route_options options) : options_(std::move(options)) {}

  /// Until then every route answers 503. `loaded` must outlive all calls.
  void attach(engine& loaded) { engine_ = &loaded; }
  bool attached() const { return engine_ != nullptr; }

  /// Never waits for the engine, but a POST takes as long as parsing and tokenizing it. Errors become replies.
  outcome handle(std::string_view method, std::string_view target, std::string_view body) const;

  /// The reply to a request that could not be read.
  static reply refuse(unsigned status, std::string_view reason);

 private:
  route_options options_;
  std::time_t started_ = std::time(nullptr);
  std::atomic<engine*> engine_ = nullptr;
};

}  // namespace moraine::server
