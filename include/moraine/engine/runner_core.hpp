// What the runners for CPU and GPU share: the model in memory, its sequences, and turning segments into a pass.
#pragma once

#include "moraine/cpu/backend.hpp"
#include "moraine/engine/runner.hpp"
#include "moraine/engine/runner_loading.hpp"
#include "moraine/memory/page_pool.hpp"
#include "moraine/model/inputs.hpp"
#include "moraine/os/memory.hpp"
#include "moraine/plan/sizing.hpp"

namespace moraine::detail {

/// The sizes that follow from a plan's choices. Its own byte counts are a report, which a runner does not rely on.
struct planned_sizes {
  model_config config;
  sequence_limits lengths;
  pass_limits limits;
  int slots;
  bool offloads;
  footprint bytes;

  planned_sizes(const gguf::model& file, const plan& chosen, target processor)
      : config(read_config(file)),
        lengths{chosen.context, chosen.sequences},
        limits{chosen.span, chosen.batch},
        slots(chosen.expert_slots),
        offloads(processor.gpu() && slots < all_experts()),
        bytes(measure(file, config, processor, lengths, limits, offloads)) {}

  int all_experts() const { return config.layer_count() * config.experts; }
  std::uint64_t lasting_bytes() const { return bytes.dense + bytes.sequences; }
  std::uint64_t bytes_to_load() const { return bytes.dense + slot_bytes(bytes.experts, all_experts()); }

  /// The pinned RAM that weights pass through on their way to the GPU.
  std::uint64_t staging_bytes(const model_weights& weights) const {
    std::uint64_t most = std::min(loading_bytes, bytes_to_load());
    for (const auto& each : weights.experts) most = std::max<std::uint64_t>(most, each.bytes);
    for (const auto& each : weights.placements) {
      most = std::max<std::uint64_t>(most, each.tensor->bytes / each.tensor->shape[1] * layout::tiles::height);
    }
    return most;
  }
};

template <backend Backend>
class runner_core {
 public:
  /// `memory` is the backend's and `host_memory` the host's; both must outlast this, as must all the rest.
  runner_core(Backend& backend, cpu::worker_pool& pool, const gguf::model& file, const planned_sizes& sizes,
              arena& memory, arena& host_memory)
      : backend_(backend),
        pool_(pool),
        file_(file),
        c_(sizes.config),
        lengths_(sizes.lengths),
        model_(file, c_, backend.processor(), lengths_, sizes.limits, sizes.offloads, memory, host_memory),
        pages_(model_.host.page_table, lengths_.sequences, lengths_.table_stride(), lengths_.pages()),
        sequences_(lengths_.sequences) {
    const auto& table = *model_.weights.embedding;
    embedding_ = model_.weights.output.matrix.data;
    if (sizes.bytes.embedding == 0) return;
    own_embedding_ = os::pages(table.bytes);
    embedding_ = own_embedding_.data();
    read_rows(file, table, layout_id::rows, 0, table.shape[1], own_embedding_.data(), pool);
    file.drop_cache(table);
  }

  bound_model& model() { return model_; }

  int open() {
    const auto unused = std::ranges::find_if(sequences_, [](const auto& each) { return !each; });
    if (unused == sequences_.end()) throw error(message("the plan allows ", lengths_.sequences, " open sequences"));
    *unused = sequence{0, ngram_window(c_.ngrams.reset)};
    const int number = static_cast<int>(unused - sequences_.begin());
    for (const auto& layer : model_.sequences.layers) {
      for (const auto& part : layer.recurrent()) backend_.zero(part.of(number), part.size * sizeof(float));
    }
    return number;
  }

  void close(int number) {
    find(number);
    pages_.release(number);
    sequences_[number].reset();
  }

  /// Checks the segments, moves the sequences on, and describes the work. `segments` and `hooks` must outlast it.
  pass begin_step(std::span<const segment> segments, const step_hooks& hooks) {
    check(segments);
    pass work;
    tokens_.clear();
    for (const auto& each : segments) append(each, work);
    work.load_embeddings = [this](row_range rows) { load_embeddings(rows); };
    work.load_ngrams = [this](row_range rows) { load_ngrams(rows); };
    work.take_logits = [this, segments, &hooks](row_range rows) { hand_out_logits(rows, segments, hooks); };
    work.cancelled = hooks.cancelled;
    work.probe = hooks.probe;

    // Short runs share one batch, so that they read the weights once.
    const bool saves = std::ranges::any_of(segments, [](const segment& each) { return !each.saves.empty(); });
    if (work.rows <= max_window && segments.size() > 1 && !saves) {
      const int limit = std::ranges::max(work.batches, {}, &pass_batch::position_limit).position_limit;
      work.batches = {{{0, work.rows}, limit, false}};
      row_info* row = model_.host.rows;
      for (const auto& each : segments) {
        const int length = static_cast<int>(each.tokens.size());
        for (int i = 0; i < length; ++i, ++row) *row = {row->position, row->sequence, i, length};
      }
    }
    return work;
  }

  /// Completes the saved copies: a page that is only partly theirs cannot be shared.
  void end_step(std::span<const segment> segments) {
    for (const auto& each : segments) {
      for (const auto& save : each.saves) {
        const int length = sequences_[save.into]->length;
        if (length % page_tokens == 0) continue;
        const int from = pages_.pages_of(each.sequence)[length / page_tokens], to = pages_.pages_of(save.into).back();
        for (const auto& layer : model_.sequences.layers) {
          for (const auto& part : layer.paged()) {
            const auto count = part.page_elements();
            backend_.copy(part.data + to * count, part.data + from * count, count * sizeof(std::uint16_t));
          }
        }
      }
    }
    backend_.wait();
  }

 private:
  struct sequence {
    int length;
    ngram_window window;
  };

  sequence& find(int number) {
    if (number < 0 || number >= lengths_.sequences || !sequences_[number]) throw error("that sequence is not open");
    return *sequences_[number];
  }

  void check(std::span<const segment> segments) {
    std::int64_t rows = 0;
    int new_pages = 0;
    std::vector<int> named;
    for (const auto& each : segments) {
      const auto count = std::ssize(each.tokens);
      const int length = find(each.sequence).length;
      if (count == 0 || each.logit_rows < 0 || each.logit_rows > count) throw error("a segment is empty or malformed");
      if (length + count > lengths_.context) {
        throw bad_request("prompt", message(length + count, " tokens exceed the context of ", lengths_.context));
      }
      for (const token id : each.tokens) {
        if (id < 0 || id >= c_.vocabulary)
          throw bad_request("prompt", message("token ", id, " is not in the vocabulary"));
      }
      rows += count;
      new_pages += pages_.missing(each.sequence, length + count);
      named.push_back(each.sequence);
      int earliest = 1;
      for (const auto& save : each.saves) {
        if (save.after < earliest || save.after > count || find(save.into).length != 0)
          throw error("a save point is malformed");
        earliest = save.after;
        new_pages += (length + save.after) % page_tokens == 0 ? 0 : 1;
        named.push_back(save.into);
      }
    }
    std::ranges::sort(named);
    if (std::ranges::adjacent_find(named) != named.end()) throw error("a step names a sequence twice");
    if (rows == 0 || rows > std::max(model_.limits.span, max_window))
      throw error(message("a step cannot have ", rows, " tokens"));
    if (new_pages > pages_.free_pages()) throw bad_request("prompt", "the open sequences have filled the context");
  }

  /// Cuts a segment into batches, which end at its save points.
  void append(const segment& each, pass& work) {
    auto& state = *sequences_[each.sequence];
    const int count = static_cast<int>(each.tokens.size()), heads = c_.ngrams.heads();
    tokens_.insert(tokens_.end(), each.tokens.begin(), each.tokens.end());
    table_rows_.resize(tokens_.size() * heads);
    const auto held = pages_.pages_of(each.sequence).size();
    pages_.grow(each.sequence, state.length + count);
    upload_pages(each.sequence, held);

    auto save = each.saves.begin();
    for (int done = 0; done < count;) {
      const int rows = std::min(model_.limits.batch, (save == each.saves.end() ? count : save->after) - done);
      auto& batch = work.batches.emplace_back(pass_batch{{work.rows, rows}, state.length + rows, true});
      for (int i = 0; i < rows; ++i, ++work.rows, ++done) {
        model_.host.rows[work.rows] = {state.length++, each.sequence, i, rows};
        state.window.advance(c_.ngrams, each.tokens[done], std::span(table_rows_).subspan(at(work.rows, heads), heads));
      }
      for (; save != each.saves.end() && save->after == done; ++save) {
        batch.saves.push_back({each.sequence, save->into});
        sequences_[save->into] = state;
        pages_.share(each.sequence, save->into, state.length);
        upload_pages(save->into, 0);
      }
    }
    for (int first = work.rows - each.logit_rows; first < work.rows; first += logit_batch) {
      work.logits.push_back({first, std::min(logit_batch, work.rows - first)});
    }
  }

  void upload_pages(int number, std::size_t first) {
    const auto pages = pages_.pages_of(number).subspan(first);
    backend_.copy(model_.sequences.page_table + at(number, lengths_.table_stride()) + first, pages.data(),
                  pages.size_bytes());
  }

  /// Calls `body(row)` for each. A window is done here, as waking the workers would take longer.
  template <class Body>
  void for_each_row(int rows, Body body) {
    pool_.for_each(ceil_div(rows, max_window), [&](int piece) {
      for (int row = piece * max_window; row < std::min(rows, (piece + 1) * max_window); ++row) body(row);
    });
  }

  void load_embeddings(row_range rows) {
    for_each_row(rows.count, [&](int row) {
      decode_row(model_.weights.embedding->format, embedding_, tokens_[rows.first + row],
                 std::span(model_.host.embeddings + at(row, c_.width), c_.width));
    });
  }

  void load_ngrams(row_range rows) {
    const int heads = c_.ngrams.heads(), width = c_.ngrams.row_width;
    for_each_row(rows.count, [&](int row) {
      for (int head = 0; head < heads; ++head) {
        read_row(file_, *model_.weights.ngram_table, table_rows_[at(rows.first + row, heads) + head],
                 std::span(model_.host.ngrams + at(row * heads + head, width), width));
      }
    });
  }

  void hand_out_logits(row_range rows, std::span<const segment> segments, const step_hooks& hooks) const {
    int start = 0;
    for (int s = 0; s < std::ssize(segments) && hooks.logits; ++s) {
      const int end = start + static_cast<int>(segments[s].tokens.size());
      for (int row = std::max(rows.first, end - segments[s].logit_rows); row < std::min(end, rows.first + rows.count);
           ++row) {
        hooks.logits(s, row - start,
                     std::span(model_.host.logits + at(row - rows.first, c_.vocabulary), c_.vocabulary));
      }
      start = end;
    }
  }

  Backend& backend_;
  cpu::worker_pool& pool_;
  const gguf::model& file_;
  const model_config& c_;
  sequence_limits lengths_;
  bound_model model_;
  os::pages own_embedding_;
  const std::byte* embedding_;
  page_pool pages_;
  std::vector<std::optional<sequence>> sequences_;
  std::vector<token> tokens_;              ///< Of the step under way.
  std::vector<std::uint64_t> table_rows_;  ///< (tokens, n-gram heads)
};

}  // namespace moraine::detail
