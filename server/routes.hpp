// The HTTP API: which path does what.
#pragma once

#include <atomic>
#include <ctime>
#include <filesystem>
#include <string>
#include <string_view>

#include "moraine/engine/engine.hpp"
#include "outcome.hpp"

namespace moraine::server {

/// Any thread may call any member.
class routes {
 public:
  static constexpr std::size_t max_nesting = 64;

  /// The file's name becomes the model's id.
  explicit routes(const std::filesystem::path& model);

  /// Until then every route answers 503. `loaded` must outlive all calls.
  void attach(engine& loaded) { engine_ = &loaded; }
  bool attached() const { return engine_ != nullptr; }

  /// Never waits for the engine, but a POST takes as long as parsing and tokenizing it. Errors become replies.
  outcome handle(std::string_view method, std::string_view target, std::string_view body) const;

  /// The reply to a request that could not be read.
  static reply refuse(unsigned status, std::string_view reason);

 private:
  std::string model_id_;
  std::time_t started_ = std::time(nullptr);
  std::atomic<engine*> engine_ = nullptr;
};

}  // namespace moraine::server
