// The HTTP API: which path does what.
#pragma once

#include <atomic>
#include <boost/json/object.hpp>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "api/outcome.hpp"
#include "api/target.hpp"
#include "moraine/engine/engine.hpp"

namespace moraine::server {

struct route_options {
  std::string model_id;
  boost::json::object request_defaults;  ///< For the fields that a request leaves out.
  int restarts = 0;                      ///< The recent ones that led to this process.
};

inline bool is_loaded(const engine& model) { return model.residence().state == load_state::ready; }

/// Any thread may call any member.
class routes {
 public:
  explicit routes(route_options options);
  ~routes();

  /// Until then every route answers 503. Call it once. `loaded` must outlive this object.
  void attach(engine& loaded);
  bool attached() const { return engine_ != nullptr; }
  engine* model() const { return engine_; }  ///< Null until one is attached.
  const route_options& options() const { return options_; }

  /// Never waits for the engine, but a POST takes as long as parsing and tokenizing it and compiling its schema.
  /// Errors become replies. `key` is the one that admitted the request: what it stores and caches is for that key
  /// alone.
  outcome handle(std::string_view method, std::string_view target, std::string body, const std::string& key) const;

  /// What to do with a request to upgrade `target` to a WebSocket. Never waits. A session must not outlive this object.
  std::variant<reply, std::unique_ptr<socket_session>> open_socket(std::string_view target,
                                                                   const std::string& key) const;

  /// The refusal for a request that has waited in vain for the model. Empty unless the last load has failed.
  std::optional<reply> load_failure(std::string_view target) const;

  /// Empty unless the path is that of one of the web page's files, which need neither a key nor the model.
  static std::optional<reply> page(std::string_view method, std::string_view path);

  static reply wrong_method(std::string_view allowed, std::string_view method, std::string_view target);

  /// An error in the form that the clients of `target` understand.
  static reply refuse(unsigned status, std::string_view reason, std::string_view target = {});

 private:
  struct state;

  route_options options_;
  std::time_t started_ = std::time(nullptr);
  std::unique_ptr<state> state_;  ///< Set before `engine_`.
  std::atomic<engine*> engine_ = nullptr;
};

}  // namespace moraine::server
