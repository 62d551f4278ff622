// The buffers that last as long as a model: what sequences keep, and what the host and the backend exchange.
#pragma once

#include <array>
#include <vector>

#include "moraine/core/arena.hpp"
#include "moraine/core/mailbox.hpp"
#include "moraine/memory/block_pool.hpp"
#include "moraine/memory/page_pool.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail {

/// What one layer keeps for each sequence. Parts that it does not need are empty.
struct layer_state {
  state_view delta, delta_history, ngram_history, index_history;
  paged_view keys, values, block_keys;
  block_cache cache;  ///< If it has lines, `keys` and `values` are in mapped RAM.

  std::array<state_view, 4> recurrent() const { return {delta, delta_history, ngram_history, index_history}; }
  std::array<paged_view, 3> paged() const { return {keys, values, block_keys}; }

  sequence_bytes bytes() const {
    sequence_bytes sum;
    for (const auto& part : recurrent()) sum.state += part.size * sizeof(float);
    for (const auto& part : paged()) sum.page += part.data ? part.page_bytes() : 0;
    return sum;
  }
};

struct sequence_limits {
  int context, sequences;
  kv_element keys = kv_element::f16, values = kv_element::f16;
  int cached_tokens = 0;  ///< Unless 0, sparse attention keeps its KV in RAM, and this much of it in a cache.

  int table_stride() const { return ceil_div(context, page_tokens); }
  int pages() const { return pool_pages(context, sequences); }
};

struct sequence_buffers {
  std::int32_t* page_table;  ///< (sequences, table_stride)
  std::vector<layer_state> layers;
  std::vector<std::uint64_t> layer_bytes, layer_host_bytes;

  sequence_buffers(arena& memory, arena& host_memory, const model_config& c, sequence_limits limits)
      : page_table(memory.take<std::int32_t>(at(limits.sequences, limits.table_stride()))) {
    const auto state = [&](std::int64_t size) { return state_view{memory.take<float>(size * limits.sequences), size}; };
    const auto pages = [&](arena& home, int heads, int size, int token_shift, kv_element element) {
      paged_view view{nullptr, page_table, limits.table_stride(), heads, size, token_shift, element};
      view.data = home.take<std::byte>(view.page_bytes() * limits.pages());
      return view;
    };
    for (const auto& kind : c.layers) {
      const std::uint64_t before = memory.used(), host_before = host_memory.used();
      const int shift = kind.block_shift;
      const bool cached = limits.cached_tokens > 0 && shift >= 0;
      auto& layer = layers.emplace_back();
      if (kind.ngrams) layer.ngram_history = state(at(c.ngrams.history(), c.streams * c.width));
      if (kind.recurrent) {
        layer.delta = state(at(c.delta.value_heads, c.delta.size * c.delta.size));
        layer.delta_history = state(at(c.delta_taps - 1, c.delta.channels()));
      } else {
        layer.keys = pages(cached ? host_memory : memory, c.kv_heads, c.head_size, 0, limits.keys);
        layer.values = pages(cached ? host_memory : memory, c.kv_heads, c.head_size, 0, limits.values);
      }
      if (shift >= 0) {
        layer.block_keys = pages(memory, 1, c.index_size, shift, kv_element::f16);
        layer.index_history = state(at((1 << shift) - 1, c.index_size));
      }
      if (cached) {
        const int lines = ceil_div(limits.cached_tokens, 1 << shift);
        layer.cache = {memory.take<std::byte>(lines * block_cache::line_bytes(layer.keys, layer.values, shift)),
                       memory.take<std::int32_t>(at(lines, block_cache::tag_words)), lines};
      }
      layer_bytes.push_back(memory.used() - before);
      layer_host_bytes.push_back(host_memory.used() - host_before);
    }
  }

  /// Of the layers before `end`. A saved state or page has the parts of each layer in turn.
  sequence_bytes bytes(std::size_t end = SIZE_MAX) const {
    sequence_bytes sum;
    for (const auto& layer : std::span(layers).first(std::min(end, layers.size())))
      sum = {sum.state + layer.bytes().state, sum.page + layer.bytes().page};
    return sum;
  }
};

struct pass_limits {
  int span, batch;

  /// The pairs whose results are held at once.
  int wave_pairs() const { return 8 * batch; }
  /// Absent experts that one staging buffer holds.
  int staged_experts(const model_config& c) const { return std::min(std::clamp(batch / 128, 4, 24), c.experts); }
};

/// The most experts that one layer of a window can pick.
inline int window_experts(const model_config& c) { return std::min(c.experts, max_window * c.experts_used); }

/// Logits come back this many rows at a time.
inline constexpr int logit_batch = 16;
/// The picks of a prompt's last tokens tell the cache what the answer will want.
inline constexpr int telling_rows = 64;

/// At most this many tiles cover the pairs of a span: a tile is full unless it ends an expert or a wave.
inline int most_tiles(const model_config& c, int rows, pass_limits limits) {
  const int pairs = rows * c.experts_used;
  return pairs / 32 + c.experts + pairs / limits.wave_pairs() + 1;
}

/// Host memory that the backend copies to and from. For a GPU it is pinned and mapped.
struct host_buffers {
  row_info* rows;               ///< (span)
  float* inputs;                ///< (batch, input width)
  float* ngrams;                ///< (batch, n-gram width)
  float* outputs;               ///< (logit_batch, or batch without the head; output width)
  std::int32_t* page_table;     ///< (sequences, table_stride)
  std::int32_t* counts;         ///< (experts)
  std::int32_t* starts;         ///< (experts)
  op::expert_tile* tiles;       ///< (most_tiles)
  std::int32_t* picks;          ///< (telling_rows, experts used)
  const std::byte** addresses;  ///< (layers, experts): an expert's slot in VRAM, or null
  miss_channel misses;

  host_buffers(arena& memory, const model_config& c, sequence_limits sequences, pass_limits limits, bool offloads)
      : rows(memory.take<row_info>(std::max(limits.span, max_window))),
        inputs(memory.take<float>(at(std::max(limits.batch, max_window), c.input_width()))),
        ngrams(memory.take<float>(at(std::max(limits.batch, max_window), c.has_ngrams() ? c.ngrams.width() : 0))),
        outputs(
            memory.take<float>(at(c.has_head ? logit_batch : std::max(limits.batch, max_window), c.output_width()))),
        page_table(memory.take<std::int32_t>(at(sequences.sequences, sequences.table_stride()))),
        counts(memory.take<std::int32_t>(c.experts)),
        starts(memory.take<std::int32_t>(c.experts)),
        tiles(memory.take<op::expert_tile>(most_tiles(c, std::max(limits.span, max_window), limits))),
        picks(memory.take<std::int32_t>(at(telling_rows, c.experts_used))),
        addresses(memory.take<const std::byte*>(c.all_experts())) {
    if (!offloads) return;
    const auto count = at(max_window, c.width);
    misses = {memory.take<miss_mailbox>(c.layer_count()),
              {max_window, c.width, memory.take<float>(count), nullptr, memory.take<std::int8_t>(count),
               memory.take<group_scale>(count / group_size)},
              memory.take<float>(count * c.experts_used),
              memory.take<std::uint32_t>(1)};
  }
};

}  // namespace moraine::detail
