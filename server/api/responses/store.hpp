// Finished responses, kept so that a later request need send only what is new.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/chat/message.hpp"
#include "moraine/core/base.hpp"

namespace moraine::server::responses {

/// As JSON text, whose size is known.
struct remembered {
  std::string id;
  std::string input;   ///< The whole history before the answer: `messages`, and what its items brought.
  std::string output;  ///< `output`, with the finished items.
  std::vector<attached_picture> pictures;  ///< Of `input`.

  std::size_t bytes() const {
    std::size_t sum = input.size() + output.size();
    for (const attached_picture& each : pictures) sum += each.file.bytes().size();
    return sum;
  }
};

/// Each API key has its own. Forgets first what was used longest ago. Any thread may call any member.
class store {
 public:
  static constexpr std::size_t max_responses = 1024;
  static constexpr std::size_t max_bytes = 64 * detail::mib;

  void keep(std::shared_ptr<const remembered> response) {
    if (response->bytes() > max_bytes) return;
    const std::lock_guard lock(mutex_);
    bytes_ += response->bytes();
    kept_.push_back(std::move(response));
    for (; kept_.size() > max_responses || bytes_ > max_bytes; kept_.pop_front()) bytes_ -= kept_.front()->bytes();
  }

  /// Null if there is none.
  std::shared_ptr<const remembered> find(std::string_view id) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(kept_, [&](const auto& each) { return each->id == id; });
    if (found == kept_.end()) return nullptr;
    std::rotate(found, found + 1, kept_.end());
    return kept_.back();
  }

 private:
  std::mutex mutex_;
  std::deque<std::shared_ptr<const remembered>> kept_;
  std::size_t bytes_ = 0;
};

}  // namespace moraine::server::responses
