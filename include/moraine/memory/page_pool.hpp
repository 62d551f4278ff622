// Which KV pages each sequence uses. Sequences may share full pages.
#pragma once

#include <algorithm>
#include <queue>
#include <span>
#include <vector>

#include "moraine/core/tensor.hpp"

namespace moraine::detail {

class page_pool {
 public:
  page_pool(int sequences, int pages) : held_(sequences), users_(pages) {
    for (int page = 0; page < pages; ++page) free_.push(page);
  }

  std::span<const std::int32_t> pages_of(int sequence) const { return held_[sequence]; }

  /// Above every page in use.
  int page_limit() const {
    return static_cast<int>(users_.rend() -
                            std::find_if(users_.rbegin(), users_.rend(), [](int users) { return users > 0; }));
  }

  int free_pages() const { return static_cast<int>(free_.size()); }

  /// The pages that `grow` would take.
  int missing(int sequence, int tokens) const {
    return ceil_div(tokens, page_tokens) - static_cast<int>(held_[sequence].size());
  }

  void grow(int sequence, int tokens) {
    for (int left = missing(sequence, tokens); left > 0; --left) {
      append(sequence, free_.top());
      free_.pop();
    }
  }

  /// Makes the empty sequence `to` hold `tokens` tokens: the full pages of `from`, then a new page for any rest.
  void share(int from, int to, int tokens) {
    for (const int page : pages_of(from).first(tokens / page_tokens)) append(to, page);
    grow(to, tokens);
  }

  void release(int sequence) {
    for (const int page : pages_of(sequence)) {
      if (--users_[page] == 0) free_.push(page);
    }
    held_[sequence].clear();
  }

 private:
  void append(int sequence, int page) {
    held_[sequence].push_back(page);
    ++users_[page];
  }

  std::vector<std::vector<std::int32_t>> held_;
  std::vector<int> users_;
  std::priority_queue<int, std::vector<int>, std::greater<>> free_;  ///< Low pages first, to keep `page_limit` low.
};

}  // namespace moraine::detail
