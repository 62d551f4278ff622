// Which KV pages each sequence uses. Sequences may share full pages.
#pragma once

#include <span>
#include <vector>

#include "moraine/core/error.hpp"
#include "moraine/core/tensor.hpp"

namespace moraine::detail {

class page_pool {
 public:
  /// `table` is (sequences, stride).
  page_pool(std::int32_t* table, int sequences, int stride, int pages)
      : table_(table), stride_(stride), held_(sequences), users_(pages) {
    for (int page = pages - 1; page >= 0; --page) free_.push_back(page);
  }

  std::span<const std::int32_t> pages_of(int sequence) const {
    return {table_ + at(sequence, stride_), static_cast<std::size_t>(held_[sequence])};
  }

  int free_pages() const { return static_cast<int>(free_.size()); }

  /// The pages that `grow` would take.
  int missing(int sequence, int tokens) const { return ceil_div(tokens, page_tokens) - held_[sequence]; }

  void grow(int sequence, int tokens) {
    for (int left = missing(sequence, tokens); left > 0; --left) {
      append(sequence, free_.back());
      free_.pop_back();
    }
  }

  /// Makes the empty sequence `to` hold `tokens` tokens: the full pages of `from`, then a new page for any rest.
  void share(int from, int to, int tokens) {
    for (const int page : pages_of(from).first(tokens / page_tokens)) append(to, page);
    grow(to, tokens);
  }

  void release(int sequence) {
    for (const int page : pages_of(sequence)) {
      if (--users_[page] == 0) free_.push_back(page);
    }
    held_[sequence] = 0;
  }

 private:
  void append(int sequence, int page) {
    table_[at(sequence, stride_) + held_[sequence]++] = page;
    ++users_[page];
  }

  std::int32_t* table_;
  int stride_;
  std::vector<int> held_, users_, free_;
};

}  // namespace moraine::detail
