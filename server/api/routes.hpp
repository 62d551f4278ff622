// The HTTP API: which path does what.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "api/model_set.hpp"
#include "api/outcome.hpp"
#include "api/target.hpp"
#include "options/offer.hpp"

namespace moraine::server {

/// Any thread may call any member.
class routes {
 public:
  /// Until `models` has started, every route answers 503. `restarts` are the recent ones that led to this process.
  routes(model_set& models, offer offered, int restarts)
      : models_(models), offered_(std::move(offered)), restarts_(restarts) {}

  const model_set& models() const { return models_; }
  const offer& offered() const { return offered_; }
  int restarts() const { return restarts_; }

  /// Never waits for the engine, but a POST takes as long as parsing and tokenizing it and compiling its schema.
  /// Errors become replies. `key` is the one that admitted the request: what it stores and caches is for that key
  /// alone.
  std::variant<outcome, held_request> handle(std::string_view method, std::string_view target, std::string body,
                                             const std::string& key) const;

  /// What to do with a request to upgrade `target` to a WebSocket. Never waits. A session must not outlive this object.
  std::variant<reply, std::unique_ptr<socket_session>> open_socket(std::string_view target,
                                                                   const std::string& key) const;

  /// The refusal for a request that has waited in vain for the model. Empty unless the last load has failed.
  std::optional<reply> load_failure(std::string_view target) const;

  /// Empty unless the path is that of one of the web page's files, which need neither a key nor the model.
  std::optional<reply> page(std::string_view method, std::string_view path) const;

  /// Whether `handle` may take a while: all but the requests that neither have a body nor look at the disk.
  static bool takes_time(std::string_view method, std::string_view target);

  static reply wrong_method(std::string_view allowed, std::string_view method, std::string_view target);

  /// An error in the form that the clients of `target` understand.
  static reply refuse(unsigned status, std::string_view reason, std::string_view target = {});

 private:
  model_set& models_;
  offer offered_;
  int restarts_;
  std::time_t started_ = std::time(nullptr);
};

}  // namespace moraine::server
