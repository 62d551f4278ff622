// The buffers that last as long as a model: what sequences keep, and what the host and the backend exchange.
#pragma once

#include <array>
#include <vector>

#include "moraine/core/arena.hpp"
#include "moraine/core/mailbox.hpp"
#include "moraine/memory/block_pool.hpp"
#include "moraine/memory/cpu_share.hpp"
#include "moraine/memory/page_pool.hpp"
#include "moraine/model/config.hpp"
#include "moraine/model/window_rings.hpp"

namespace moraine::detail {

/// What a step leaves of its rows, so that the first ones of a tentative run can be replayed. Each has `max_step_rows`.
struct step_trace {
  float *delta = nullptr, *alpha = nullptr, *beta = nullptr, *ngrams = nullptr, *index_keys = nullptr, *left = nullptr;
};

/// What one layer keeps for each sequence. Parts that it does not need are empty.
struct layer_state {
  state_view delta, delta_history, ngram_history, index_history;
  state_view last_left;  ///< For a draft head: what the model left of the last token.
  paged_view keys, values, block_keys;
  block_cache cache;  ///< If it has lines, `keys` and `values` are in mapped RAM.
  /// Unless null, stands for a batch's rows in `op::cache_blocks`: its runs begin where the entries are final.
  const row_info* final_before = nullptr;
  step_trace trace;
  window_rings rings;  ///< For a sliding layer, whose `keys` and `values` are then state, and no pages of the pool.

  step_trace trace_for(const batch_view& batch) const { return batch.rows <= max_step_rows ? trace : step_trace{}; }

  std::array<state_view, 5> recurrent() const {
    if (rings) return {rings.as_state(keys), rings.as_state(values), ngram_history};
    return {delta, delta_history, ngram_history, index_history, last_left};
  }
  std::array<paged_view, 3> paged() const {
    return rings ? std::array<paged_view, 3>{} : std::array{keys, values, block_keys};
  }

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
  int draft_window = 1;   ///< The most rows of a step that has drafts.

  int table_stride() const { return ceil_div(context, page_tokens); }
  int pages() const { return pool_pages(context, sequences); }
};

struct sequence_buffers {
  std::int32_t* page_table;  ///< (sequences, table_stride)
  window_rings rings;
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
    if (c.window > 0) rings = {memory, c.window, limits.sequences, limits.table_stride()};
    for (const auto& own : c.layers) {
      const std::uint64_t before = memory.used(), host_before = host_memory.used();
      const int shift = own.attention.block_shift;
      const bool cached = limits.cached_tokens > 0 && shift >= 0;
      auto& layer = layers.emplace_back();
      if (own.ngrams) layer.ngram_history = state(at(c.ngrams.history(), c.streams * c.width));
      if (own.recurrent()) {
        layer.delta = state(at(c.delta.value_heads, c.delta.size * c.delta.size));
        layer.delta_history = state(at(c.delta_taps - 1, c.delta.channels()));
      } else if (const attention_config& a = own.attention; a.slides) {
        layer.rings = rings;
        layer.keys = rings.take(memory, a.kv_heads, a.head_size, limits.keys);
        layer.values = rings.take(memory, a.kv_heads, a.head_size, limits.values);
      } else {
        layer.keys = pages(cached ? host_memory : memory, a.kv_heads, a.head_size, 0, limits.keys);
        layer.values = pages(cached ? host_memory : memory, a.kv_heads, a.head_size, 0, limits.values);
      }
      if (shift >= 0) {
        layer.block_keys = pages(memory, 1, c.index_size, shift, kv_element::f16);
        layer.index_history = state(at((1 << shift) - 1, c.index_size));
      }
      if (own.drafts) layer.last_left = state(at(c.streams, c.width));
      if (limits.draft_window > 1) layer.trace = take_trace(memory, c, own);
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

 private:
  static step_trace take_trace(arena& memory, const model_config& c, const layer_config& own) {
    const auto rows = [&](bool needed, int size) {
      return needed ? memory.take<float>(at(max_step_rows, size)) : nullptr;
    };
    return {rows(own.recurrent(), c.delta.channels()),  rows(own.recurrent(), c.delta.value_heads),
            rows(own.recurrent(), c.delta.value_heads), rows(own.ngrams, c.streams * c.width),
            rows(own.sparse(), c.index_size),           rows(own.drafts, c.streams * c.width)};
  }
};

/// At most so many sequences draft at once, since each needs two rows of the step.
inline constexpr int max_drafting = max_step_rows / 2;

/// What one step of the draft head hands to the next. The sequences' own state is not touched.
struct draft_buffers {
  float* left = nullptr;  ///< (max_drafting, streams, width)
  state_view index_history;

  draft_buffers(arena& memory, const model_config& c, const sequence_buffers& own, int sequences) {
    if (!c.has_draft_head()) return;
    left = memory.take<float>(at(max_drafting, c.streams * c.width));
    const std::int64_t size = own.layers.back().index_history.size;
    index_history = {memory.take<float>(size * sequences), size};
  }
};

/// For each row of a pass, the draft head's entry that its token completes: that of the token before.
struct entry_sources {
  row_info* rows = nullptr;
  /// Where what the model left of that token is: the sequence's number, or that of all sequences plus a row's.
  std::int32_t* places = nullptr;
  float* ones = nullptr;
};

struct pass_limits {
  int span, batch;

  /// The pairs that go through the experts at once.
  int wave_pairs() const { return 8 * batch; }
  /// The pairs whose results are held until they are summed. Each sum reads and writes most of a span's output, so
  /// where there is memory for a large batch, there are few.
  int held_pairs(bool in_bf16) const { return wave_pairs() * std::clamp(batch / (in_bf16 ? 1024 : 2048), 1, 4); }
  /// Absent experts that one staging buffer holds, and experts that are rewritten at once.
  int staged_experts(const model_config& c) const { return std::min(std::clamp(batch / 64, 4, 32), c.experts); }

  /// Absent experts that cross the link before the router has chosen: about as many as the mixer leaves time for. At
  /// 50 GB/s that is one for each 50 rows on an H100, and in proportion more on fewer multiprocessors. They have room
  /// in proportion to the batch, and that of the residual which a span shorter than the longest leaves unused.
  int early_experts(const model_config& c, target gpu, int rows, std::int64_t expert_bytes) const {
    const std::int64_t unused = at(std::max(span - rows, 0), (2 * c.streams + 4) * c.width);
    const auto room = static_cast<int>(batch / 24 + std::min<std::int64_t>(unused / (expert_bytes + 256), c.experts));
    const int in_time = 5 * rows / (2 * std::max(gpu.multiprocessors, 48));
    const int count = std::min(batch / 16, 4) + std::min(in_time, room);
    return std::min(count, c.experts * 3 / 4);
  }
};

/// The most experts that one layer of a step can pick.
inline int step_experts(const model_config& c) { return std::min(c.experts, max_step_rows * c.experts_used); }

/// Logits come back this many rows at a time.
inline constexpr int logit_batch = 16;
/// The picks of a prompt's last tokens tell the cache what the answer will want.
inline constexpr int telling_rows = 64;

/// At most this many tiles cover the pairs of a span: a tile is full unless it ends an expert or a wave.
/// As many again may name the experts that are to be rewritten.
inline int most_tiles(const model_config& c, int rows, pass_limits limits) {
  const int pairs = rows * c.experts_used;
  return pairs / 32 + 2 * (c.experts + pairs / limits.wave_pairs() + 1);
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
  float* router_logits;         ///< (telling_rows, experts)
  const std::byte** addresses;  ///< (layers, experts): an expert's slot in VRAM, or null
  row_info* kept;               ///< (max_step_rows): the rows of a step, as they are replayed
  entry_sources entries;        ///< (span)
  float* embeddings = nullptr;  ///< (batch, width), for the draft head
  miss_channel misses;
  share_buffers share;

  host_buffers(arena& memory, const model_config& c, sequence_limits sequences, pass_limits limits, bool offloads)
      : rows(memory.take<row_info>(std::max(limits.span, max_step_rows))),
        inputs(memory.take<float>(at(std::max(limits.batch, max_step_rows), c.input_width()))),
        ngrams(memory.take<float>(at(std::max(limits.batch, max_step_rows), c.has_ngrams() ? c.ngrams.width() : 0))),
        outputs(
            memory.take<float>(at(c.has_head ? logit_batch : std::max(limits.batch, max_step_rows), c.output_width()))),
        page_table(memory.take<std::int32_t>(at(sequences.sequences, sequences.table_stride()))),
        counts(memory.take<std::int32_t>(c.experts)),
        starts(memory.take<std::int32_t>(c.experts)),
        tiles(memory.take<op::expert_tile>(most_tiles(c, std::max(limits.span, max_step_rows), limits))),
        picks(memory.take<std::int32_t>(at(telling_rows, c.experts_used))),
        router_logits(memory.take<float>(at(telling_rows, c.experts))),
        addresses(memory.take<const std::byte*>(c.all_experts())),
        kept(memory.take<row_info>(max_step_rows)) {
    if (c.has_draft_head()) {
      const int span = std::max(limits.span, max_step_rows);
      entries = {memory.take<row_info>(span), memory.take<std::int32_t>(span), memory.take<float>(span)};
      embeddings = memory.take<float>(at(std::max(limits.batch, max_step_rows), c.width));
    }
    if (!offloads) return;
    const auto count = at(max_step_rows, c.width);
    misses = {memory.take<miss_mailbox>(c.layer_count()),
              {max_step_rows, c.width, memory.take<float>(count), nullptr, memory.take<std::int8_t>(count),
               memory.take<group_scale>(count / group_size)},
              memory.take<float>(count * c.experts_used),
              memory.take<std::uint32_t>(1)};
    misses.logits = memory.take<float>(at(2 * c.layer_count(), max_step_rows * c.experts));
    share = {memory, limits.batch, c.width, c.expert_width, c.experts_used};
  }
};

}  // namespace moraine::detail
