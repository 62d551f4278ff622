// A span reads each KV page many times, so it works on a copy in VRAM of KV that lives in RAM.
#pragma once

#include "moraine/model/pass.hpp"

namespace moraine::detail {

template <backend Backend>
void copy_pages(const workbench<Backend>& bench, std::byte* to, const std::byte* from, std::int64_t bytes,
                const std::vector<row_range>& runs) {
  for (const auto [first, count] : runs) bench.copy(to + first * bytes, from + first * bytes, count * bytes);
}

/// The state that the pass is to use for a layer. Copies in it last as long as the current frame.
template <backend Backend>
layer_state working_state(const running_pass<Backend>& now, int layer) {
  layer_state state = now.model.sequences.layers[layer];
  if (state.cache.lines == 0 || now.work.rows <= max_step_rows) return state;
  state.cache = {};
  for (auto* pages : {&state.keys, &state.values}) {
    const std::byte* home =
        std::exchange(pages->data, now.bench.template take<std::byte>(now.work.pages.limit, pages->page_bytes()));
    copy_pages(now.bench, pages->data, home, pages->page_bytes(), now.work.pages.filled);
  }
  return state;
}

/// Returns what the pass changed in the copies of `working_state`.
template <backend Backend>
void write_home(const running_pass<Backend>& now, int layer, const layer_state& used) {
  const layer_state& home = now.model.sequences.layers[layer];
  for (const auto pages : {&layer_state::keys, &layer_state::values}) {
    const paged_view &from = used.*pages, &to = home.*pages;
    if (from.data != to.data) copy_pages(now.bench, to.data, from.data, to.page_bytes(), now.work.pages.written);
  }
}

}  // namespace moraine::detail
