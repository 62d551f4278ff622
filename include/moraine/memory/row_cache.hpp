// Rows of a table that stays in the file: those used last, as they are stored.
#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/unordered_set.hpp>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail {

/// A row is first reserved, then filled by whoever reserved it, then settled. The caller does the locking.
class row_cache {
  using unchecked = boost::intrusive::link_mode<boost::intrusive::normal_link>;

  struct entry : boost::intrusive::list_base_hook<unchecked>, boost::intrusive::unordered_set_base_hook<unchecked> {
    std::uint64_t row = 0;
    bool ready = false;
  };

  struct row_of {
    using type = std::uint64_t;
    const type& operator()(const entry& of) const { return of.row; }
  };

  using index = boost::intrusive::unordered_set<entry, boost::intrusive::key_of_value<row_of>>;

 public:
  /// The RAM for one row, with its share of the books.
  static constexpr std::uint64_t bytes_per_row(std::uint64_t row_bytes) {
    return row_bytes + sizeof(entry) + sizeof(index::bucket_type);
  }

  row_cache(std::size_t rows, std::size_t row_bytes)
      : row_bytes_(row_bytes), values_(rows * row_bytes), buckets_(rows), index_({buckets_.data(), rows}) {
    entries_.reserve(rows);
  }

  std::size_t capacity() const { return buckets_.size(); }

  /// Whether it is there or reserved.
  bool knows(std::uint64_t row) const { return index_.count(row) > 0; }

  /// Null unless it is there. Any number of threads may do this at once.
  const std::byte* find(std::uint64_t row) const {
    const auto found = index_.find(row);
    return found != index_.end() && found->ready ? bytes_of(*found) : nullptr;
  }

  /// Makes a known row the last to go. For another, returns the place to fill. Not all rows may be reserved at once.
  std::byte* reserve(std::uint64_t row) {
    if (const auto found = index_.find(row); found != index_.end()) {
      if (found->ready) by_age_.splice(by_age_.end(), by_age_, by_age_.iterator_to(*found));
      return nullptr;
    }
    entry& own = vacate();
    own.row = row;
    index_.insert(own);
    return bytes_of(own);
  }

  /// `place` is from `reserve`. A row that was not filled is forgotten.
  void settle(const std::byte* place, bool filled) {
    entry& own = entries_[(place - values_.data()) / row_bytes_];
    own.ready = filled;
    if (filled) return by_age_.push_back(own);
    index_.erase(index_.iterator_to(own));
    by_age_.push_front(own);
  }

 private:
  std::byte* bytes_of(const entry& of) const { return values_.data() + (&of - entries_.data()) * row_bytes_; }

  entry& vacate() {
    const bool forgotten = !by_age_.empty() && !by_age_.front().ready;
    if (!forgotten && entries_.size() < capacity()) return entries_.emplace_back();
    entry& oldest = by_age_.front();
    by_age_.pop_front();
    if (std::exchange(oldest.ready, false)) index_.erase(index_.iterator_to(oldest));
    return oldest;
  }

  std::size_t row_bytes_;
  os::pages values_;
  std::vector<entry> entries_;
  std::vector<index::bucket_type> buckets_;
  index index_;
  /// Forgotten entries, then the rows from the one used longest ago. Reserved ones are absent, so they stay.
  boost::intrusive::list<entry> by_age_;
};

}  // namespace moraine::detail
