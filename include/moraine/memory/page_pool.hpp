// Which KV pages each sequence uses. Sequences may share full pages, and the prefix cache may keep any page.
#pragma once

#include <algorithm>
#include <functional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "moraine/core/tensor.hpp"

namespace moraine::detail {

/// Each sequence after the first may leave one more page partly empty. One more is for a page that is being copied.
inline int pool_pages(int context, int sequences) { return ceil_div(context, page_tokens) + sequences; }

class page_pool {
 public:
  page_pool(int sequences, int pages) : held_(sequences), users_(pages) {
    for (int page = 0; page < pages; ++page) free_.push(page);
  }

  /// `watcher(page, taken)` hears of each page that is taken or freed.
  void watch(std::function<void(int, bool)> watcher) { watcher_ = std::move(watcher); }

  std::span<const std::int32_t> pages_of(int sequence) const { return held_[sequence]; }
  int size() const { return static_cast<int>(users_.size()); }
  int free_pages() const { return static_cast<int>(free_.size()); }
  int users(int page) const { return users_[page]; }

  /// Whether a page has been freed since the last call.
  bool take_freed() { return std::exchange(freed_, false); }

  /// The pages that `grow` would take.
  int missing(int sequence, int tokens) const {
    return ceil_div(tokens, page_tokens) - static_cast<int>(held_[sequence].size());
  }

  void grow(int sequence, int tokens) {
    for (int left = missing(sequence, tokens); left > 0; --left) held_[sequence].push_back(take());
  }

  /// Gives back the pages after so many tokens. They held only guesses, which nothing has cached.
  void shrink(int sequence, int tokens) {
    const bool freed = freed_;
    for (; missing(sequence, tokens) < 0; held_[sequence].pop_back()) drop(held_[sequence].back());
    freed_ = freed;
  }

  void append(int sequence, std::span<const std::int32_t> pages) {
    for (const int page : pages) held_[sequence].push_back(retain(page));
  }

  /// Makes the empty sequence `to` hold `tokens` tokens: the full pages of `from`, then a new page for any rest.
  void share(int from, int to, int tokens) {
    append(to, pages_of(from).first(tokens / page_tokens));
    grow(to, tokens);
  }

  void release(int sequence) {
    for (const int page : pages_of(sequence)) drop(page);
    held_[sequence].clear();
  }

  /// A page that was free. It has one user, which is no sequence.
  int take() {
    const int page = free_.top();
    free_.pop();
    if (watcher_) watcher_(page, true);
    return retain(page);
  }

  int retain(int page) {
    ++users_[page];
    return page;
  }

  void drop(int page) {
    if (--users_[page] > 0) return;
    free_.push(page);
    freed_ = true;
    if (watcher_) watcher_(page, false);
  }

 private:
  std::vector<std::vector<std::int32_t>> held_;
  std::vector<int> users_;
  std::priority_queue<int, std::vector<int>, std::greater<>> free_;  ///< Low pages first, so that they form runs.
  bool freed_ = false;
  std::function<void(int, bool)> watcher_;
};

}  // namespace moraine::detail
