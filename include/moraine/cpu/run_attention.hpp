// Dense attention for a run of a prompt's rows, which widens each key and value once for all of them.
#pragma once

#include "moraine/cpu/attention.hpp"
#include "moraine/cpu/query_panel.hpp"

namespace moraine::detail::cpu {

/// out (count, size) = the vectors of one page from `first` on.
template <class Isa, kv_element Element>
void widen_vectors(const paged_view& pages, kv_vector first, int count, float* out) {
  const kv_layout layout = pages.layout();
  kv_reader<Isa, Element> reader;
  for (int t = 0, size = pages.size; t < count; ++t, out += size) {
    reader.point_at({first.codes + at(t, layout.code_bytes()), first.scales + at(t, layout.scales())}, size);
    for (int j = 0; j < size; j += Isa::lanes) store(out + j, reader.from(j));
  }
}

template <class Isa>
void attend_run(const op::attend& op, int first_row, int rows, int kv_head, float* out) {
  using panel = query_panel<Isa, 4, op::max_attention_size>;
  static_assert(page_tokens <= panel::most_keys && max_run_queries % panel::queries == 0);
  const int size = op.keys.size, family = op.heads / op.keys.heads, queries = rows * family;
  const int used = ceil_div(queries, panel::queries), first_head = kv_head * family;
  const row_info info = op.batch.info[first_row];
  panel panels[max_run_queries / panel::queries];
  alignas(64) float keys[page_tokens * op::max_attention_size], values[page_tokens * op::max_attention_size];

  for (int p = 0; p < used; ++p) panels[p].start(size);
  for (int q = 0; q < queries; ++q) {
    const std::uint16_t* stored = op.queries + (at(first_row + q / family, op.heads) + first_head + q % family) * size;
    alignas(64) float query[op::max_attention_size];
    for (int j = 0; j < size; j += Isa::lanes) store(query + j, load<Isa>(stored + j));
    const int position = info.position + q / family;
    panels[q / panel::queries].set(q % panel::queries, query);
    panels[q / panel::queries].limit(q % panel::queries, op.variant.first_visible(position + 1), position);
  }
  for (int first = op.variant.first_visible(info.position + 1), count = 0; first < info.position + rows;
       first += count) {
    count = least(info.position + rows, round_up(first + 1, page_tokens)) - first;
    with_kv_elements(op.keys.element, op.values.element, [&]<kv_element Keys, kv_element Values>() {
      widen_vectors<Isa, Keys>(op.keys, op.keys.find(info.sequence, kv_head, first), count, keys);
      widen_vectors<Isa, Values>(op.values, op.values.find(info.sequence, kv_head, first), count, values);
    });
    for (int p = 0; p < used; ++p) panels[p].meet(keys, values, first, count);
  }
  for (int q = 0; q < queries; ++q) {
    const panel& own = panels[q / panel::queries];
    const int lane = q % panel::queries;
    own.write(lane, op.variant.denominator(own.total(lane), own.top(lane), first_head + q % family), out + at(q, size));
  }
}

}  // namespace moraine::detail::cpu
