// GET /metrics, in Prometheus's text format.
#pragma once

#include <ctime>

#include "api/routes.hpp"

namespace moraine::server {

/// For one thread.
class metrics_page {
 public:
  /// The models must have started.
  reply scrape(const routes& api, int connections);

 private:
  std::time_t started_ = std::time(nullptr);
  engine_status last_scrape_{};
};

}  // namespace moraine::server
