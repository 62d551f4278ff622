// Bounds the memory, and with it the time, that reading a request's formats takes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "moraine/engine/errors.hpp"

namespace moraine::detail::grammar {

/// Part of a format cannot be followed, because of what it uses or how large it is.
class unenforceable : public error {
 public:
  using error::error;
};

/// Work that keeps nothing is charged as if it did, so one number bounds both.
class budget {
 public:
  static constexpr std::size_t max_bytes = 64 << 20;
  static constexpr std::size_t max_shared_bytes = 256 << 20;

  /// `shared` sums the budgets of all requests.
  explicit budget(std::shared_ptr<std::atomic<std::size_t>> shared = std::make_shared<std::atomic<std::size_t>>())
      : shared_(std::move(shared)) {}
  budget(const budget&) = delete;
  budget& operator=(const budget&) = delete;
  ~budget() { *shared_ -= reported_; }

  std::size_t spent() const { return bytes_; }

  /// Lets `work` spend at most `bytes`, so that one part that explodes leaves something for the others.
  template <class Work>
  auto within(std::size_t bytes, Work work) {
    struct restorer {
      std::size_t& ceiling;
      std::size_t before;
      ~restorer() { ceiling = before; }
    } restore{ceiling_, ceiling_};
    ceiling_ = std::min(ceiling_, bytes_ + bytes);
    return work();
  }

  void spend(std::size_t bytes) {
    if (bytes > ceiling_ - bytes_) throw unenforceable("it exceeds the limit on memory");
    bytes_ += bytes;
    if (bytes_ - reported_ < small) return;
    const std::size_t more = bytes_ - std::exchange(reported_, bytes_);
    if (shared_->fetch_add(more) + more > max_shared_bytes)
      throw queue_full("too many large schemas are in use; try again shortly");
  }

 private:
  static constexpr std::size_t small = 2 << 20;  // Formats below this never wait for others.

  std::shared_ptr<std::atomic<std::size_t>> shared_;
  std::size_t ceiling_ = max_bytes;
  std::size_t bytes_ = 0;
  std::size_t reported_ = 0;
};

}  // namespace moraine::detail::grammar
