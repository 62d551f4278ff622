// The pages that one batch of a sliding layer works on.
#pragma once

#include "moraine/model/blocks/batch.hpp"

namespace moraine::detail {

/// A step uses the rings. A longer batch would overwrite what its first rows see, so it gets a copy with room for all
/// its rows. Only one layer needs that at a time.
template <class Backend>
class window_pages {
 public:
  /// A copy lasts as long as the current frame. For a layer that does not slide, this changes nothing.
  window_pages(const workbench<Backend>& bench, const layer_state& home, const cut_batch& batch)
      : bench_(bench), home_(home), batch_(batch), used_(home) {
    if (!home.rings || batch.rows <= max_step_rows) return;
    first_ = home.rings.first_page(start());
    const int pages = home.rings.pages() + ceil_div(batch.rows, page_tokens);
    for (paged_view* each : {&used_.keys, &used_.values})
      *each = home.rings.unrolled(*each, bench.template take<std::byte>(pages, each->page_bytes()), first_);
    copy(first_, start(), false);
  }

  const layer_state& state() const { return used_; }

  /// Once the batch's keys and values are stored: leaves the window after each run in the ring, and saves it.
  void finish() const {
    if (!home_.rings) return;
    for (const batch_run& run : batch_.runs) {
      if (batch_.rows > max_step_rows) {
        const int begin = start() + run.first, end = begin + run.view.rows;
        copy(std::max(home_.rings.first_page(end), begin / page_tokens), end, true);
      }
      run.save(home_.rings.as_state(home_.keys));
      run.save(home_.rings.as_state(home_.values));
    }
  }

 private:
  int start() const { return batch_.position_limit - batch_.rows; }

  /// The pages from `first` up to that of the token before `end`.
  void copy(int first, int end, bool to_ring) const {
    const int ring = home_.rings.pages(), last = ceil_div(end, page_tokens);
    for (int page = first, count = 0; page < last; page += count) {
      count = std::min(last - page, ring - page % ring);
      for (const auto part : {&layer_state::keys, &layer_state::values}) {
        const std::int64_t bytes = (home_.*part).page_bytes();
        std::byte* in_ring = (home_.*part).data + (at(batch_.sequence, ring) + page % ring) * bytes;
        std::byte* in_copy = (used_.*part).data + (page - first_) * bytes;
        bench_.copy(to_ring ? in_ring : in_copy, to_ring ? in_copy : in_ring, count * bytes);
      }
    }
  }

  const workbench<Backend>& bench_;
  const layer_state& home_;
  const cut_batch& batch_;
  layer_state used_;
  int first_ = 0;  ///< The page with which the copy begins.
};

}  // namespace moraine::detail
