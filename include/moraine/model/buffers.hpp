// The buffers that last as long as a model: what sequences keep, and what the host and the backend exchange.
#pragma once

#include <array>
#include <vector>

#include "moraine/core/arena.hpp"
#include "moraine/core/mailbox.hpp"
#include "moraine/model/config.hpp"

namespace moraine::detail {

/// What one layer keeps for each sequence. Parts that it does not need are empty.
struct layer_state {
  state_view delta, delta_history, ngram_history, index_history;
  paged_view keys, values, block_keys;

  std::array<state_view, 4> recurrent() const { return {delta, delta_history, ngram_history, index_history}; }
  std::array<paged_view, 3> paged() const { return {keys, values, block_keys}; }
};

struct sequence_limits {
  int context, sequences;

  int table_stride() const { return ceil_div(context, page_tokens); }
  /// Each sequence after the first may leave one more page partly empty.
  int pages() const { return table_stride() + sequences - 1; }
};

struct sequence_buffers {
  std::int32_t* page_table;  ///< (sequences, table_stride)
  std::vector<layer_state> layers;

  sequence_buffers(arena& memory, const model_config& c, sequence_limits limits)
      : page_table(memory.take<std::int32_t>(at(limits.sequences, limits.table_stride()))) {
    const auto state = [&](std::int64_t size) { return state_view{memory.take<float>(size * limits.sequences), size}; };
    const auto pages = [&](int heads, int size, int token_shift) {
      paged_view view{nullptr, page_table, limits.table_stride(), heads, size, token_shift};
      view.data = memory.take<std::uint16_t>(view.page_elements() * limits.pages());
      return view;
    };
    for (const auto& kind : c.layers) {
      auto& layer = layers.emplace_back();
      if (kind.ngrams) layer.ngram_history = state(at(c.ngrams.history(), c.streams * c.width));
      if (kind.recurrent) {
        layer.delta = state(at(c.delta.value_heads, c.delta.size * c.delta.size));
        layer.delta_history = state(at(c.delta_taps - 1, c.delta.channels()));
        continue;
      }
      layer.keys = pages(c.kv_heads, c.head_size, 0);
      layer.values = pages(c.kv_heads, c.head_size, 0);
      if (kind.block_shift >= 0) {
        layer.block_keys = pages(1, c.index_size, kind.block_shift);
        layer.index_history = state(at((1 << kind.block_shift) - 1, c.index_size));
      }
    }
  }
};

struct pass_limits {
  int span, batch;

  /// The pairs whose results are held at once.
  int wave_pairs() const { return 8 * batch; }
};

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
  row_info* rows;     ///< (span)
  float* embeddings;  ///< (batch, width)
  float* ngrams;      ///< (batch, n-gram width)
  float* logits;      ///< (logit_batch, vocabulary)
  std::int32_t* page_table;
  std::int32_t* counts;         ///< (experts)
  std::int32_t* starts;         ///< (experts)
  op::expert_tile* tiles;       ///< (most_tiles)
  std::int32_t* picks;          ///< (layers, telling_rows, experts used)
  const std::byte** addresses;  ///< (layers, experts): where the backend can read an expert, or null
  miss_channel misses;

  host_buffers(arena& memory, const model_config& c, sequence_limits sequences, pass_limits limits, bool offloads)
      : rows(memory.take<row_info>(std::max(limits.span, max_window))),
        embeddings(memory.take<float>(at(std::max(limits.batch, max_window), c.width))),
        ngrams(memory.take<float>(at(std::max(limits.batch, max_window), c.ngrams.width()))),
        logits(memory.take<float>(at(logit_batch, c.vocabulary))),
        page_table(memory.take<std::int32_t>(at(sequences.sequences, sequences.table_stride()))),
        counts(memory.take<std::int32_t>(c.experts)),
        starts(memory.take<std::int32_t>(c.experts)),
        tiles(memory.take<op::expert_tile>(most_tiles(c, std::max(limits.span, max_window), limits))),
        picks(memory.take<std::int32_t>(at(c.layer_count(), telling_rows * c.experts_used))),
        addresses(memory.take<const std::byte*>(at(c.layer_count(), c.experts))) {
    if (!offloads) return;
    const auto inputs = at(max_window, c.width);
    misses = {memory.take<miss_mailbox>(c.layer_count()),
              {max_window, c.width, memory.take<float>(inputs), nullptr, memory.take<std::int8_t>(inputs),
               memory.take<group_scale>(inputs / group_size)},
              memory.take<float>(inputs * c.experts_used),
              memory.take<std::uint32_t>(1)};
  }
};

}  // namespace moraine::detail
