// What the server says about itself: Prometheus metrics, llama.cpp's /props and /slots, and the web page's /monitor.
// None has a prompt's text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "api/metrics.hpp"
#include "api/routes.hpp"

namespace moraine::server {

/// For one thread. Never waits for the engine.
class monitor {
 public:
  explicit monitor(const routes& api) : api_(api) {}

  /// Empty for a path that is not one of its own.
  std::optional<reply> handle(std::string_view method, std::string_view target, int connections) const;

  /// /health for a client without the key: an error's text may name files.
  reply bare_health() const;

 private:
  const routes& api_;
  mutable metrics_page metrics_;
};

}  // namespace moraine::server
