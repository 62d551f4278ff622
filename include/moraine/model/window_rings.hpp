// Where sliding layers keep their keys and values: for each sequence, a ring of pages that holds only the window.
#pragma once

#include <algorithm>
#include <vector>

#include "moraine/core/arena.hpp"
#include "moraine/core/tensor.hpp"

namespace moraine::detail {

/// Page p of a text is page p % `pages()` of its ring. A ring's size depends on the model alone, and it is saved and
/// restored as a recurrent state is.
class window_rings {
 public:
  window_rings() = default;

  /// Takes room for the page tables, which must get `tables()`.
  window_rings(arena& memory, int window, int sequences, int table_stride)
      : window_(window),
        sequences_(sequences),
        stride_(table_stride),
        tables_(memory.take<std::int32_t>(at(sequences + 2, table_stride))) {}

  explicit operator bool() const { return tables_ != nullptr; }

  /// A window may begin and end within a page. That also leaves room for the rows of a step, whose drafts thus
  /// overwrite nothing that is needed once they are taken back.
  int pages() const { return ceil_div(window_ - 1, page_tokens) + 1; }

  /// The first page that the token at `position` sees.
  int first_page(int position) const { return std::max(position - (window_ - 1), 0) / page_tokens; }

  /// Takes room for every sequence's ring.
  paged_view take(arena& memory, int heads, int size, kv_element element) const {
    paged_view view{nullptr, tables_, stride_, heads, size, 0, element};
    view.data = memory.take<std::byte>(view.page_bytes() * pages() * sequences_);
    return view;
  }

  state_view as_state(const paged_view& rings) const {
    return {reinterpret_cast<float*>(rings.data), rings.page_bytes() * pages() / std::int64_t{sizeof(float)}};
  }

  /// Pages like those of `rings` that lie one after another in `data`, from page `first` of any sequence on.
  paged_view unrolled(paged_view rings, std::byte* data, int first) const {
    rings.data = data;
    rings.table = tables_ + at(sequences_ + 1, stride_) - first;
    rings.table_stride = 0;
    return rings;
  }

  std::int32_t* table_address() const { return tables_; }

  /// A row for each sequence's ring. Then a row of zeros and one that counts, for `unrolled`.
  std::vector<std::int32_t> tables() const {
    std::vector<std::int32_t> all(at(sequences_ + 2, stride_));
    for (int page = 0; page < stride_; ++page) {
      for (int s = 0; s < sequences_; ++s) all[at(s, stride_) + page] = s * pages() + page % pages();
      all[at(sequences_ + 1, stride_) + page] = page;
    }
    return all;
  }

 private:
  int window_ = 0, sequences_ = 0, stride_ = 0;
  std::int32_t* tables_ = nullptr;
};

}  // namespace moraine::detail
