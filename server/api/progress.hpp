// llama.cpp's `prompt_progress`, for a request that sets `return_progress`.
#pragma once

#include <chrono>

#include "api/fields.hpp"
#include "moraine/engine/generation.hpp"

namespace moraine::server {

class progress_report {
 public:
  explicit progress_report(const fields& body) : wanted_(body.optional<bool>("return_progress").value_or(false)) {}

  /// Returns whether there was anything to add.
  bool add_to(boost::json::object& data, const prompt_progress& now) const {
    if (!wanted_) return false;
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start_;
    data["prompt_progress"] = boost::json::object{{"total", now.total},
                                                  {"cache", now.cached},
                                                  {"processed", now.read},
                                                  {"time_ms", static_cast<std::int64_t>(time.count())}};
    return true;
  }

  bool wanted() const { return wanted_; }

  /// The answer has begun.
  void end() { wanted_ = false; }

 private:
  bool wanted_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace moraine::server
